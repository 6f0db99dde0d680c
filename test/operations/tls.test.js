import { once } from 'node:events'
import { connect as connectSocket, createServer as createSocketServer } from 'node:net'
import { method, RpcError, service, value } from 'rdma-rpc'
import { expect, onTestFinished, test } from 'vitest'
import { makeCertificate } from '../../packages/core/src/tcp/certificates.fixture.ts'
import { eagerly, nextEvent } from '../conformance/endpoints/endpoints.fixture.js'
import { dial, failureOf, localPair, localServer } from '../support/index.js'

const [identity, reader, stranger] = ['server', 'reader', 'stranger'].map(makeCertificate)
const trusting = { ca: identity.cert }
const mirror = service('mirror', { echo: method(value(), value()), who: method(value(), value()) })
const handlers = { echo: (input) => input, who: (_, call) => call.peer.auth ?? null }

/** Relays connections to a server, and keeps all that passes. */
async function wiretap(address) {
  const chunks = []
  const relay = createSocketServer((near) => {
    const far = connectSocket(Number(new URL(address).port), '127.0.0.1')
    for (const socket of [near, far]) socket.on('data', (chunk) => chunks.push(chunk)).on('error', () => {})
    near.pipe(far).pipe(near)
  })
  onTestFinished(() => void relay.close())
  await once(relay.listen(0, '127.0.0.1'), 'listening')
  return { address: `tcp://127.0.0.1:${relay.address().port}`, saw: (text) => Buffer.concat(chunks).includes(text) }
}

test.each([
  ['with', identity, trusting, false],
  ['without', undefined, undefined, true],
])('%s TLS, whether credentials and payloads can be read on the wire', async (_, serverTls, tls, isReadable) => {
  const server = (await localServer({ tls: serverTls })).add(mirror, handlers)
  const tap = await wiretap(server.address)
  const connection = await dial(tap.address, { tls, credentials: { token: 'the password' } })
  expect(await connection.client(mirror).echo('the payload')).toBe('the payload')
  expect([tap.saw('the password'), tap.saw('the payload')]).toEqual([isReadable, isReadable])
})

test('a server that is not trusted, or has another name, never gets the credentials', async () => {
  let asked = 0
  const server = await localServer({ tls: identity, authenticate: () => ++asked })
  for (const tls of [{}, { ca: stranger.cert }, { ...trusting, servername: 'other.invalid' }]) {
    const refusal = { code: 'UNAUTHENTICATED', message: expect.stringContaining('certificate') }
    expect(await failureOf(dial(server.address, { tls, credentials: { token: 's3cret' } }))).toMatchObject(refusal)
  }
  expect(asked).toBe(0)
})

test('mutual TLS gives authenticate the certificate, also after a reconnect, and keeps others out', async () => {
  const names = []
  const authenticate = (_, { certificate }) => names[names.push(certificate.subject.CN) - 1]
  const { server, connection, client } = await localPair(mirror, handlers, {
    server: { tls: { ...identity, ca: reader.cert, requestCert: true }, authenticate },
    connect: { tls: { ...trusting, ...reader }, reconnect: eagerly },
  })
  for (const tls of [trusting, { ...trusting, ...stranger }]) {
    expect((await failureOf(dial(server.address, { tls }))).message).toContain('client certificate')
  }
  const back = nextEvent(connection, 'connect')
  await connection.peers()[0].close()
  await back
  expect([await client.who(), names]).toEqual(['reader', ['reader', 'reader']])
})

test('a certificate that could not be verified is never shown to authenticate', async () => {
  const authenticate = (_, { certificate }) => certificate ?? Promise.reject(new RpcError('UNAUTHENTICATED', 'None.'))
  const tls = { ...identity, ca: reader.cert, requestCert: true, rejectUnauthorized: false }
  const server = await localServer({ tls, authenticate })
  const forged = makeCertificate('reader')
  expect((await failureOf(dial(server.address, { tls: { ...trusting, ...forged } }))).message).toContain('None.')
})

test.each(['shm://secret', 'rdma://127.0.0.1:7000'])('tls with %s is an error on both ends', async (address) => {
  const refusal = { code: 'INVALID_ARGUMENT', message: expect.stringContaining('never encrypted') }
  expect(await failureOf(localServer({ tls: identity }, address))).toMatchObject(refusal)
  expect(await failureOf(dial(address, { tls: trusting }))).toMatchObject(refusal)
  expect(await failureOf(dial(['tcp://127.0.0.1:0', address], { tls: trusting }))).toMatchObject(refusal)
})

test.each([undefined, identity])(
  'a socket that says nothing loses its place at handshakeTimeoutMs (%#)',
  async (tls) => {
    const server = await localServer({ tls, maxHandshakes: 1, handshakeTimeoutMs: 1000 })
    const socket = connectSocket(Number(new URL(server.address).port), '127.0.0.1').on('error', () => {})
    await new Promise((resolve) => socket.resume().on('close', resolve))
    await expect.poll(() => dial(server.address, { tls: tls && trusting }).then(Boolean)).toBe(true)
  },
)
