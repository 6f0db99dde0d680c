import { connect, createServer, method, service, topic, value } from 'rdma-rpc'
import { telemetry } from 'rdma-rpc/otel'
import { expect, test } from 'vitest'
import { dial, failureOf, freeAddress, localPair, localServer } from '../../support/index.js'

const refusal = (text) => ({ code: 'INVALID_ARGUMENT', message: expect.stringContaining(text) })
const dialNobody = (options) => connect(freeAddress(), options)

test.each([
  ['authenticat', 'authenticate', () => createServer({ authenticat() {} })],
  ['TLS', 'tls', () => createServer({ TLS: {} })],
  ['toString', 'tls', () => createServer({ toString: 1 })],
  ['credentials', 'authenticate', () => createServer({ credentials: { token: 'secret' } })],
  ['signal', 'close()', () => createServer({ signal: AbortSignal.abort() })],
  ['timeoutMs', 'handshakeTimeoutMs', () => createServer({ timeoutMs: 5 })],
  ['interval', 'intervalMs', () => createServer({ keepalive: { interval: 5 } })],
  ['depth', 'queueDepth', () => createServer({ rdma: { depth: 5 } })],
  ['length', 'span', () => createServer({ expose: { table: { access: 'r', length: 8 } } })],
  ['grace', 'graceMs', () => createServer().close({ grace: 0 })],
  ['ssl', 'tls', () => dialNobody({ ssl: {} })],
  ['authenticate', 'credentials', () => dialNobody({ authenticate() {} })],
  ['max', 'maxMs', () => dialNobody({ reconnect: { max: 5 } })],
  ['error', 'errors', () => method(value(), value(), { error: {} })],
  ['size', 'capacity', () => topic().subscribe({ onLag: 'wait', size: 5 })],
  ['tracer', 'tracerProvider', () => telemetry({ tracer: {} })],
])('the option %s is refused, with a pointer to %s', async (name, meant, use) => {
  const error = await failureOf((async () => use())())
  expect(error).toMatchObject(refusal(`"${name}" is no option`))
  expect(error.message).toContain(meant)
})

test('close() refuses a bare number', async () => {
  expect(await failureOf(createServer().close(0))).toMatchObject(refusal('must be an object'))
})

test('one object serves both ends, and a name without a value is ignored', async () => {
  const both = { maxConnections: 1, retries: 1, authenticate: undefined, credentials: undefined, other: undefined }
  const connection = await dial((await localServer(both)).address, both)
  expect(connection.peers()).toHaveLength(1)
})

test.each([
  ['rdma.queueDepth', () => createServer({ rdma: { queueDepth: -1 } })],
  ['rdma.windows', () => dialNobody({ rdma: { windows: 'no' } })],
  ['balance', () => dialNobody({ balance: 'random' })],
  ['resolveIntervalMs', () => dialNobody({ resolveIntervalMs: -1 })],
  ['idempotent', () => method(value(), value(), { idempotent: 1 })],
  ['errors', () => method(value(), value(), { errors: [value()] })],
  ['object of methods', () => service('kv', new Map([['get', method(value(), value())]]))],
])('a bad %s is refused, even where it would have no effect', async (name, use) => {
  expect(await failureOf((async () => use())())).toMatchObject(refusal(name))
})

test('a call with a bad option fails without running', async () => {
  let runs = 0
  const { client } = await localPair(service('counter', { run: method(value(), value()) }), { run: () => ++runs })
  expect(await failureOf(client.run(undefined, { timeout: 1 }))).toMatchObject(refusal('"timeout" is no option'))
  expect(await failureOf(client.run(undefined, { waitForReady: 'true' }))).toMatchObject(refusal('waitForReady'))
  expect(await client.run(undefined, { timeout: undefined })).toBe(1)
})

test('the names of later built-in services are reserved', () => {
  expect(() => createServer().add(service('rdma-rpc.health', {}), {})).toThrow('reserved')
})
