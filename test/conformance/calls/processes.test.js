import { expect, test } from 'vitest'
import { dial, failureOf, localServer, runProgram, startServer } from '../../support/index.js'
import { answeredKinds, everyKind, handlersOf, invoke, kinds, untilAborted } from './kinds.fixture.js'

const lifetime = new URL('./lifetime.fixture.js', import.meta.url)

test('when a server dies, every pending call settles, and no stream looks complete', async () => {
  const server = await startServer(new URL('./kinds.fixture.js', import.meta.url), { ownProcess: true })
  const connection = await dial(server.address, { reconnect: false })
  const client = connection.client(kinds)
  const running = answeredKinds.map((kind) => failureOf(invoke(client, kind)))
  const messages = await client.channel()
  await expect.poll(server.calls).toHaveLength(answeredKinds.length)

  // Stopped first, so that these are still unsent when it dies.
  server.process.signal('SIGSTOP')
  const large = new Uint8Array(32 * 1024 * 1024)
  const unsent = [client.unary(large), client.oneway(large), client.oneway(1), messages.send(large), messages.send(1)]
  const failures = Promise.all([...running, ...unsent.map(failureOf)])
  await server.process.kill()

  for (const error of await failures) {
    expect(error).toMatchObject({ code: 'UNAVAILABLE', message: expect.stringContaining('kinds/') })
  }
  for (const kind of everyKind) await expect(invoke(client, kind)).rejects.toMatchObject({ code: 'UNAVAILABLE' })
  expect(connection.stats()).toMatchObject({ connections: 0, activeCalls: 0 })
})

test('when a client dies, the handlers of its calls are cancelled', async () => {
  const server = await localServer()
  const cancelled = []
  let running = 0
  const hang = (call) => {
    if (call.metadata.count) return running
    running++
    return untilAborted(call).finally(() => cancelled.push(call.method))
  }
  server.add(kinds, handlersOf(hang))
  expect(await runProgram(lifetime, ['die', server.address])).toMatchObject({ signal: 'SIGKILL', stderr: '' })
  await expect.poll(() => cancelled.sort()).toEqual(answeredKinds.map((kind) => `kinds/${kind}`).sort())
  expect(server.stats()).toMatchObject({ connections: 0, activeCalls: 0 })
})

test('a process exits by itself once nothing is open, whatever its calls left behind', async () => {
  expect(await runProgram(lifetime, ['close'])).toMatchObject({ code: 0, stdout: 'closed\n', stderr: '' })
})
