import { expect, test } from 'vitest'
import { makeCertificate } from '../../packages/core/src/tcp/certificates.fixture.ts'
import { eagerly, localWorker, nextEvent } from '../conformance/endpoints/endpoints.fixture.js'
import { worker } from '../conformance/endpoints/worker.fixture.js'
import { dial, failureOf, startServer } from '../support/index.js'
import { rdmaRpc } from './command.fixture.js'

const anyPort = 'auto://127.0.0.1:0'
const noAddon = { RDMA_RPC_ADDON: '/no/such/addon.node' }
const as = (scheme, address) => address.replace(/^\w+/, scheme)

function recordingLogger() {
  const warnings = []
  const warn = (fields, message) => warnings.push({ message, ...fields })
  return { warnings, logger: { debug() {}, info() {}, warn, error: warn } }
}

test('on one host it moves to shared memory, with one handshake and one place under the limits', async () => {
  const seen = []
  const authenticate = ({ token }, { transport }) => seen.push([token, transport])
  const server = await localWorker('near', { authenticate, maxConnections: 1, maxHandshakes: 1 }, anyPort)
  expect(server.address).toMatch(/^auto:\/\/127\.0\.0\.1:[1-9]\d*$/)
  const connection = await dial(server.address, { credentials: { token: 'once' } })
  expect([connection.transport, await connection.client(worker).name()]).toEqual(['shm', 'near'])
  expect([seen, server.stats().connections]).toEqual([[['once', 'shm']], 1])
  expect([...connection.logs, ...server.logs]).toEqual([])
})

test('a named scheme stays as it is', async () => {
  const server = await localWorker('named', {}, anyPort)
  expect((await dial(as('tcp', server.address))).transport).toBe('tcp')
  expect((await failureOf(dial(as('rdma', server.address)))).message).toContain('rdma://')
})

test('a fallback is logged once with its reasons, and each reconnect chooses afresh', async () => {
  const { warnings, logger } = recordingLogger()
  let server = await localWorker('plain', {}, 'tcp://127.0.0.1:0')
  const address = as('auto', server.address)
  const connection = await dial(address, { logger, reconnect: eagerly })
  const transports = [connection.transport]
  for (const scheme of ['auto', 'tcp']) {
    const back = nextEvent(connection, 'connect')
    await server.close()
    server = await localWorker(scheme, {}, as(scheme, address))
    await back
    transports.push(connection.transport)
  }
  expect(transports).toEqual(['tcp', 'shm', 'tcp'])
  const notOffered = expect.stringContaining('does not offer')
  expect(warnings).toMatchObject([{ address, transport: 'tcp', reasons: { shm: notOffered, rdma: notOffered } }])
})

test('a server without the addon serves TCP', async () => {
  const fixture = new URL('../conformance/endpoints/worker.fixture.js', import.meta.url)
  const server = await startServer(fixture, { address: anyPort, ownProcess: { env: noAddon } })
  const connection = await dial(server.address)
  expect([connection.transport, connection.logs.length]).toEqual(['tcp', 1])
})

test('a client without the addon uses TCP, and says why', async () => {
  const server = await localWorker('near', {}, anyPort)
  const { json, stderr } = await rdmaRpc(['ping', '--json', server.address], { env: noAddon })
  expect([json[0].transport, stderr]).toEqual(['tcp', expect.stringContaining('Cannot load the addon')])
})

test('with tls it stays on TCP, and a client without tls gets no way around it', async () => {
  const certificate = makeCertificate('server')
  const server = await localWorker('secure', { tls: certificate }, anyPort)
  const connection = await dial(server.address, { tls: { ca: certificate.cert } })
  expect([connection.transport, connection.certificate.subject.CN]).toEqual(['tcp', 'server'])
  expect((await failureOf(dial(server.address))).message).toContain('requires TLS')
})

test('a client with tls never moves to a link without it', async () => {
  const server = await localWorker('open', {}, anyPort)
  expect((await failureOf(dial(server.address, { tls: {} }))).message).toContain('does not speak TLS')
})

test('a mistake in the RDMA options is an error, not a reason to fall back', async () => {
  const options = { rdma: { queueDepth: 0 } }
  const refusal = { code: 'INVALID_ARGUMENT', message: expect.stringContaining('rdma.queueDepth') }
  expect(await failureOf(localWorker('wrong', options, anyPort))).toMatchObject(refusal)
  expect(await failureOf(dial((await localWorker('right', {}, anyPort)).address, options))).toMatchObject(refusal)
})

test('wrong credentials are refused, not tried on the next link', async () => {
  let asked = 0
  const server = await localWorker('picky', { authenticate: () => Promise.reject(++asked) }, anyPort)
  expect([(await failureOf(dial(server.address))).code, asked]).toEqual(['UNAUTHENTICATED', 1])
})

test('closing ends all of its listeners', async () => {
  const server = await localWorker('brief', {}, anyPort)
  const { address: shm } = await dial(server.address, { reconnect: false })
  await server.close()
  for (const address of [shm, server.address]) expect((await failureOf(dial(address))).code).toBe('UNAVAILABLE')
})
