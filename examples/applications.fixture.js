import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import { expect, onTestFinished, test } from 'vitest'
import { runProgram } from '../test/support/program.js'

const built = (path) => new URL(`dist/${path}.js`, import.meta.url)

/** Runs an example's client against its server, stops that as Ctrl-C does, and returns what each printed. */
async function runExample(name, address, args = []) {
  const server = spawn(process.execPath, [fileURLToPath(built(`${name}/server`)), address, ...args], {
    stdio: ['ignore', 'pipe', 'inherit'],
  })
  onTestFinished(() => void server.kill('SIGKILL'))
  const ended = once(server, 'close')
  const lines = []
  await new Promise((resolve, reject) => {
    createInterface(server.stdout).on('line', (line) => lines.push(line) === 1 && resolve())
    ended.then(() => reject(new Error(`The ${name} server ended before it was listening.`)))
  })

  const bound = lines[0].replace('Listening on ', '')
  const client = await runProgram(built(`${name}/client`), [bound, ...args])
  expect(client).toMatchObject({ code: 0, stderr: '' })
  expect(client.stdout).toContain(`Transport: ${bound.split(':')[0]}\n`)
  server.kill('SIGINT')
  expect(await ended).toEqual([0, null])
  return { client: client.stdout, server: lines.join('\n') }
}

/** Declares a test for each application, on the link that `freeAddress` names. */
export function testApplications(freeAddress) {
  test('key-value reads back what it put, also while it is rewritten', async () => {
    const { client } = await runExample('key-value', freeAddress())
    expect(client).toContain('capital:Peru is Lima\ncapital:Atlantis is undefined\n')
    expect(client).toContain('novel is refused: an entry holds 248 bytes')
    expect(client).toContain('200 reads raced a write and came back whole')
  })

  test('tensor arrives whole in each way, and comes back scaled', async () => {
    const { client } = await runExample('tensor', freeAddress(), ['2'])
    expect(client).toMatch(/A typed array: .* ms\nA span: .* ms\nA moved block, there and back: .* ms/)
    expect(client).toContain(`The last value is ${2 * ((512 * 1024 - 1) % 65_521)}`)
  })

  test('market-data skips quotes for its slow subscriber only', async () => {
    const { client } = await runExample('market-data', freeAddress())
    expect(client).toMatch(/The display showed 60 quotes and skipped [1-9]/)
    expect(client).toMatch(/The recorder got [1-9]\d* quotes without a gap/)
  })
}
