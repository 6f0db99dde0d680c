import { connect, createServer } from 'rdma-rpc'
import { expect, test } from 'vitest'
import { dial, failureOf, freeAddress, link, localServer, runProgram } from '../../support/index.js'
import { localWorker } from './endpoints.fixture.js'
import { worker } from './worker.fixture.js'

test.each([`${link}://`, 'localhost:7000', 'udp://127.0.0.1:7000', 'tcp://127.0.0.1:70000', 7000, undefined])(
  'the address %j is refused with the forms that are allowed',
  async (address) => {
    const refusal = { code: 'INVALID_ARGUMENT', message: expect.stringContaining('rdma://host:port') }
    expect(await failureOf(connect(address))).toMatchObject(refusal)
    expect(await failureOf(connect([address]))).toMatchObject(refusal)
    expect(await failureOf(createServer().listen(address))).toMatchObject(refusal)
  },
)

test('an address in use is refused, and both servers stay usable', async () => {
  const [first, second] = [await localWorker('first'), await localWorker('second')]
  expect((await failureOf(second.listen(first.address))).message).toContain(first.address)
  const another = await second.listen(freeAddress())
  for (const [address, name] of [
    [first.address, 'first'],
    [second.address, 'second'],
    [another, 'second'],
  ]) {
    const connection = await dial(address)
    expect([connection.transport, await connection.client(worker).name()]).toEqual([link, name])
  }
})

test('connecting where nothing listens is UNAVAILABLE, and names the address', async () => {
  const server = await localServer()
  await server.close()
  const refusal = { code: 'UNAVAILABLE', message: expect.stringContaining(server.address) }
  expect(await failureOf(dial(server.address))).toMatchObject(refusal)
  expect(await failureOf(dial([server.address]))).toMatchObject(refusal)
})

test('a signal or a timeout ends a connect, and the server forgets it', async () => {
  const abort = new AbortController()
  const authenticate = () => new Promise(() => abort.abort())
  const server = await localServer({ authenticate })
  expect((await failureOf(dial(server.address, { signal: abort.signal }))).code).toBe('CANCELLED')
  expect((await failureOf(dial(server.address, { signal: abort.signal }))).code).toBe('CANCELLED')
  expect((await failureOf(dial(server.address, { timeoutMs: 200 }))).code).toBe('DEADLINE_EXCEEDED')
  expect(server.stats().connections).toBe(0)
})

test('a closed server does not listen, not even where it was about to', async () => {
  const server = createServer()
  const listening = failureOf(server.listen(freeAddress()))
  await server.close()
  expect((await listening).code).toBe('FAILED_PRECONDITION')
  expect((await failureOf(server.listen(freeAddress()))).code).toBe('FAILED_PRECONDITION')
})

test.each([
  ['maxMessageBytes', { maxMessageBytes: -1 }],
  ['keepalive.timeoutMs', { keepalive: { timeoutMs: Number.NaN } }],
  ['poll', { poll: 'fast' }],
  ['use', { use: [1] }],
  ['logger', { logger: {} }],
])('a bad %s is named, by the server and by the client', async (name, options) => {
  expect(() => createServer(options)).toThrow(name)
  const refusal = { code: 'INVALID_ARGUMENT', message: expect.stringContaining(name) }
  expect(await failureOf(connect('shm://unused', options))).toMatchObject(refusal)
})

test('a program exits by itself once it has closed its endpoints, whatever they were doing', async () => {
  const result = await runProgram(new URL('./exits.fixture.js', import.meta.url))
  expect(result).toEqual({ code: 0, signal: null, stdout: 'closed\n', stderr: '' })
})

test("a scheme's letter case does not matter", async () => {
  const inCapitals = (address) => address.replace(link, link.toUpperCase())
  const server = await localServer({}, inCapitals(freeAddress()))
  expect(server.address.startsWith(`${link}://`)).toBe(true)
  expect((await dial(inCapitals(server.address))).transport).toBe(link)
})
