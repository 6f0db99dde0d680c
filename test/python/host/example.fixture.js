import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import { expect, onTestFinished } from 'vitest'

const FRONT_END = fileURLToPath(new URL('../../../examples/dist/python/front-end.js', import.meta.url))

/** Resolves once the program has said where it listens. */
async function start([program, ...args], options) {
  const child = spawn(program, args, { stdio: ['ignore', 'pipe', 'inherit'], ...options })
  onTestFinished(() => void child.kill())
  const ended = once(child, 'close')
  const [line] = await Promise.race([once(createInterface(child.stdout), 'line'), ended])
  expect(line).toMatch(/^Listening on /)
  return { line, address: /\w+:\/\/[^\s,]+/.exec(line)[0], stop: () => child.kill('SIGINT') && ended }
}

/** Runs examples/python with the model that `command` starts. Resolves to the link that the two chose. */
export async function runExample(command, options) {
  const model = await start([...command, 'auto://127.0.0.1:0'], options)
  const frontEnd = await start([process.execPath, FRONT_END, model.address, '0'])
  const post = async (body) => {
    const response = await fetch(frontEnd.address, { method: 'POST', body, headers: { connection: 'close' } })
    return `${response.status} ${await response.text()}`
  }
  expect(await post('[[1, 0, 0, 0], [0, 0.5, 0, 1]]')).toBe('200 [[0,1],[7,8.5]]\n')
  expect(await post('[[1, 2]]')).toBe('400 "A row has 4 numbers."\n')
  expect(await post('[[1], [2, 3]]')).toMatch(/^400 .*all of one length/)
  expect([await frontEnd.stop(), await model.stop()].flat()).toEqual([0, null, 0, null])
  return frontEnd.line.split(' ').at(-1)
}
