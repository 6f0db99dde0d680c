import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { text } from 'node:stream/consumers'
import { fileURLToPath } from 'node:url'
import { expect, onTestFinished, test } from 'vitest'
import { runProgram } from '../../support/index.js'

const program = new URL('./default-logger.fixture.js', import.meta.url)
const survived = { code: 0, stdout: 'INTERNAL INTERNAL\n' }
const linesOf = ({ stderr }) => stderr.trim().split('\n').map(JSON.parse)

test.each([
  ['is ordinary', 'ordinary'],
  ['is frozen', 'frozen'],
  ['has a getter that throws', 'getter'],
])("the default logger reports a handler's error that %s", async (_, scenario) => {
  const outcome = await runProgram(program, [scenario])
  expect(outcome).toMatchObject(survived)
  const line = { msg: 'A handler failed.', method: 'survivor/echo', err: { message: 'The disk is gone.' } }
  expect(linesOf(outcome)).toMatchObject([line, line])
})

test('the default logger writes its first line without a free descriptor, and loads pino later', async () => {
  const outcome = await runProgram(program, ['descriptors'])
  expect(outcome).toMatchObject(survived)
  const line = { level: 50, name: 'rdma-rpc', msg: 'A handler failed.', err: { message: 'The disk is gone.' } }
  const failures = linesOf(outcome).filter(({ level }) => level === 50)
  expect(failures).toMatchObject([line, { ...line, err: { stack: expect.any(String) } }])
})

test("the default logger reports a user's logger that rejects", async () => {
  const outcome = await runProgram(program, ['rejecting'])
  expect(outcome).toMatchObject(survived)
  const line = { msg: 'The logger threw.', unlogged: 'A handler failed.', err: { message: 'The log is full.' } }
  expect(linesOf(outcome)).toMatchObject([line, line])
})

test('a server outlives the reader of its standard error', async () => {
  const child = spawn(process.execPath, [fileURLToPath(program), 'unread'])
  onTestFinished(() => void child.kill('SIGKILL'))
  await once(child.stderr.destroy(), 'close')
  child.stdin.end()
  const [stdout, [code]] = await Promise.all([text(child.stdout), once(child, 'close')])
  expect({ code, stdout }).toEqual(survived)
})
