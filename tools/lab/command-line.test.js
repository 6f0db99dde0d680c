import { expect, test } from 'vitest'
import { parseCommandLine } from './command-line.js'

test("options after the command's name are the command's own", () => {
  const { command, guest, help } = parseCommandLine(['--cpus', '4', 'node', '--cpus', '1', '--help', '--', 'x'])
  expect(command).toEqual(['node', '--cpus', '1', '--help', '--', 'x'])
  expect(guest.cpus).toBe(4)
  expect(help).toBe(false)
})

test('`--` ends the options', () => {
  expect(parseCommandLine(['--no-build', '--', '--odd-name'])).toMatchObject({ build: false, command: ['--odd-name'] })
})

test('a locked-memory limit, even of 0, leaves root, whom it would not bind', () => {
  expect(parseCommandLine(['--memlock=0', 'id']).user).toEqual({ unprivileged: true, memlockKiB: 0 })
})

test('--cards gives each cable a rate, and without a command a shell', () => {
  expect(parseCommandLine(['--cards', '2'])).toMatchObject({ ratesMbit: [4, 4], command: ['sh', '-i'] })
  expect(parseCommandLine(['--cards', '2', '--rate', '6, 2', 'id']).ratesMbit).toEqual([6, 2])
})

test.each([
  [['--cards', '9', 'id'], '--cards takes at most 8'],
  [['--cards', '3', '--rate', '1,2', 'id'], 'one for each of the 3 cards'],
  [['--cards', '2', '--rate', '4mbit', 'id'], '--rate takes one number'],
  [['--peer', 'id', 'id'], 'need --cards'],
  [[], 'Name a command'],
  [['--cpu', '2', 'id'], "Unknown option '--cpu'"],
  [['--cpus', '0', 'id'], '--cpus takes a whole number of at least 1, not "0"'],
  [['--memory', '2G', 'id'], '--memory takes a whole number'],
  [['--driver', 'mlx5', 'id'], '--driver takes rxe or siw'],
  [['--kernel', '6.10', 'id'], '--kernel takes 6.12 or 6.1'],
  [['--share'], 'argument missing'],
])('refuses %j', (args, message) => {
  expect(() => parseCommandLine(args)).toThrow(message)
})
