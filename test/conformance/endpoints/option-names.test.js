import { connect, createServer, method, topic, value } from 'rdma-rpc'
import { telemetry } from 'rdma-rpc/otel'
import { expect, test } from 'vitest'
import { dial, failureOf, freeAddress, localServer } from '../../support/index.js'

const refusal = (text) => ({ code: 'INVALID_ARGUMENT', message: expect.stringContaining(text) })
const dialNobody = (options) => connect(freeAddress(), options)

test.each([
  ['authenticat', 'authenticate', () => createServer({ authenticat() {} })],
  ['TLS', 'tls', () => createServer({ TLS: {} })],
  ['toString', 'tls', () => createServer({ toString: 1 })],
  ['credentials', 'authenticate', () => createServer({ credentials: { token: 'secret' } })],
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
