import { once } from 'node:events'
import { connect as connectHttp2 } from 'node:http2'
import { request as requestHttps } from 'node:https'
import { connect as connectTcp } from 'node:net'
import { text } from 'node:stream/consumers'
import { connect as connectTls } from 'node:tls'
import grpc from '@grpc/grpc-js'
import { createServer, RpcError } from 'rdma-rpc'
import { serveGrpc } from 'rdma-rpc/grpc'
import { describe, expect, onTestFinished, test } from 'vitest'
import { makeCertificate } from '../../packages/core/src/tcp/certificates.fixture.ts'
import { collect, drain, failureOf, localServer } from '../support/index.js'
import { grpcClient, named, serveShop } from './grpc.fixture.js'
import { store } from './shop.fixture.js'

const check = '/grpc.health.v1.Health/Check'
const reflect = (version) => `/grpc.reflection.${version}.ServerReflection/ServerReflectionInfo`
/** A message whose one field is that string. */
const textField = (number, string) => Buffer.concat([Buffer.of(8 * number + 2, string.length), Buffer.from(string)])
const listServices = textField(7, '')
const [serving, notServing] = [Buffer.of(8, 1), Buffer.of(8, 2)]

const authenticate = ({ token }) => ({ a: 'ann', b: 'bob' })[token]
const codeOf = (call) => call.then(() => 'OK').catch(({ code }) => code)
const streamCode = async (stream) => {
  const { error } = await drain(stream)
  return error ? named(error).code : 'OK'
}

function request(address, headers) {
  const session = connectHttp2(`http://${address}`).on('error', () => {})
  onTestFinished(() => session.destroy())
  const defaults = { ':method': 'POST', ':path': '/shop.Store/GetItem', 'content-type': 'application/json' }
  return session.request({ ...defaults, ...headers }, { endStream: false })
}

async function post(address, headers, body = '{"name":"tea"}') {
  const stream = request(address, headers).end(body)
  const [received] = await once(stream, 'response')
  return { ...received, status: received[':status'], body: await text(stream) }
}

describe('authenticate', () => {
  test('runs for each call on one connection', async () => {
    const getItem = (_, { peer }) => ({ name: peer.auth })
    const { server, client } = await serveShop({ server: { authenticate }, handlers: { getItem } })
    const calls = ['a', 'x', 'b'].map((token) =>
      client.getItem({}, { token }).then(
        ({ name }) => name,
        ({ code }) => code,
      ),
    )
    expect([await Promise.all(calls), server.stats().connections]).toEqual([['ann', 'UNAUTHENTICATED', 'bob'], 1])
  })

  test('guards streams, health, reflection and unknown methods alike', async () => {
    const { server, address, client } = await serveShop({ server: { authenticate } })
    const codes = await Promise.all([
      ...[client.sum(), client.unary(check, Buffer.of()), client.unary('/no.Such/Method', Buffer.of())].map(codeOf),
      ...[client.watch({}), client.trade(), client.stream(reflect('v1'), listServices)].map(streamCode),
      streamCode(client.stream('/grpc.health.v1.Health/Watch', Buffer.of())),
    ])
    expect([...new Set(codes), (await post(address, {})).status, server.stats().calls]).toEqual([
      'UNAUTHENTICATED',
      401,
      0,
    ])
  })

  test('is skipped for health alone with publicHealth', async () => {
    const { client } = await serveShop({ server: { authenticate }, grpc: { publicHealth: true } })
    expect(await client.unary(check, Buffer.of())).toEqual(serving)
    const others = [client.getItem({}), client.unary('/no.Such/Method', Buffer.of())]
    expect(await Promise.all(others.map(codeOf))).toEqual(['UNAUTHENTICATED', 'UNAUTHENTICATED'])
  })

  test('still counts a client as a stranger after a public health check', async () => {
    const streamWindowBytes = 2 ** 20
    const options = { authenticate: () => new Promise(() => {}), streamWindowBytes }
    const { server, client } = await serveShop({ server: options, grpc: { publicHealth: true } })
    await client.unary(check, Buffer.of())
    client.getItem({}).catch(() => {})
    await expect.poll(() => server.stats().memoryBytes).toBeGreaterThan(streamWindowBytes)
  })

  test.each([0, 2])('spares a public health check only a short message (compression %i)', async (algorithm) => {
    const compression = { 'grpc.default_compression_algorithm': algorithm }
    const { client } = await serveShop({ server: { authenticate }, grpc: { publicHealth: true }, client: compression })
    const long = Buffer.concat(Array(1000).fill(textField(1, 'x'.repeat(100))))
    expect(await codeOf(client.unary(check, long))).toBe('RESOURCE_EXHAUSTED')
  })

  test('lets a refused body finish before it resets the stream, since curl would lose the answer', async () => {
    const stream = request((await serveShop({ server: { authenticate } })).address, {})
    stream.write('{')
    await once(stream.resume(), 'end')
    for (let trips = 0; trips < 3; trips++) await new Promise((resolve) => stream.session?.ping(resolve) ?? resolve())
    expect(stream.closed).toBe(false)
    await expect.poll(() => stream.closed, { timeout: 5000 }).toBe(true)
  })

  test('must admit a call within handshakeTimeoutMs, or the connection is closed', async () => {
    const { address } = await serveShop({ server: { authenticate, handshakeTimeoutMs: 50 } })
    const socket = connectTcp(Number(address.split(':')[1]), '127.0.0.1').resume()
    expect(await once(socket, 'close')).toEqual([false])
  })
})

test('health follows setServing, and a close ends its watches', async () => {
  const { server, client } = await serveShop()
  const statusOf = (name) => client.unary(check, textField(1, name)).catch(({ code }) => code)
  const seen = []
  const watching = client.stream('/grpc.health.v1.Health/Watch', textField(1, 'shop.Store'))
  const ending = once(
    watching.on('data', (status) => seen.push(status)),
    'error',
  )
  await expect.poll(() => seen.length).toBe(1)
  server.setServing(false, store)
  expect(await Promise.all(['', 'shop.Store', 'shop.Stor'].map(statusOf))).toEqual([serving, notServing, 'NOT_FOUND'])
  server.setServing(true, store)
  await expect.poll(() => seen.length).toBe(3)
  await server.close({ graceMs: Infinity })
  expect([named((await ending)[0]).code, seen]).toEqual(['UNAVAILABLE', [serving, notServing, serving, notServing]])
})

describe('reflection', () => {
  test.each(['v1', 'v1alpha'])('%s lists the services, and gives a file with its imports', async (version) => {
    const { client } = await serveShop()
    const ask = async (request) => String((await collect(client.stream(reflect(version), request)))[0])
    expect(await ask(listServices)).toMatch(/shop\.Store.*grpc\.health\.v1\.Health/s)
    expect(await ask(textField(4, 'shop.Store.GetItem'))).toMatch(/shop\.proto.*sold_at.*nanos/s)
    expect(await ask(textField(3, 'other.proto'))).toContain('No served service')
  })

  const guard = (call, next) =>
    call.method === 'rdma-rpc.reflection/list' ? Promise.reject(new RpcError('PERMISSION_DENIED', 'No.')) : next()

  test.each([
    [{ reflection: false }, 'UNIMPLEMENTED'],
    [{ use: [guard] }, 'PERMISSION_DENIED'],
  ])('is guarded as the native one is, by %o', async (server, code) => {
    const { client } = await serveShop({ server })
    expect(await streamCode(client.stream(reflect('v1alpha'), listServices))).toBe(code)
  })
})

describe('JSON', () => {
  test('is answered in kind', async () => {
    expect(await post((await serveShop()).address, {})).toMatchObject({ status: 200, body: '{"name":"tea"}' })
  })

  test.each([
    ['an unknown key', {}, '{"nmae":"tea"}', 400],
    ['bytes that are not UTF-8', {}, Buffer.from('{"name":"é"}', 'latin1'), 400],
    ['a GET', { ':method': 'GET' }, '', 405],
    ['a page of another origin', { origin: 'https://other.example' }, '{}', 403],
    ['a page without an origin', { origin: 'null' }, '{}', 403],
  ])('is refused for %s', async (_, headers, body, status) => {
    const { server, address } = await serveShop()
    expect([(await post(address, headers, body)).status, server.stats().calls]).toEqual([status, 0])
  })

  test('is served to an allowed origin, after its preflight', async () => {
    const origin = 'https://shop.example'
    const { address } = await serveShop({ grpc: { allowedOrigins: ['HTTPS://Shop.example/'] } })
    const preflight = { origin, ':method': 'OPTIONS', 'access-control-request-headers': 'token' }
    expect(await post(address, preflight, '')).toMatchObject({ status: 204, 'access-control-allow-headers': 'token' })
    expect(await post(address, { origin })).toMatchObject({ status: 200, 'access-control-allow-origin': origin })
  })

  test('that a client resets without an error code, with its reply unread, frees its memory', async () => {
    const { server, address } = await serveShop({ handlers: { getItem: () => ({ name: 'x'.repeat(1_000_000) }) } })
    const stream = request(address, {}).end('{}')
    await once(stream, 'response')
    stream.close()
    await expect.poll(() => server.stats().memoryBytes).toBe(0)
  })
})

describe('TLS', () => {
  const [identity, other, reader] = ['server', 'other', 'reader'].map(makeCertificate)
  const mutual = { ...identity, ca: reader.cert, requestCert: true }
  const secure = (ca, own) => ({
    credentials: grpc.credentials.createSsl(ca.cert, own?.key, own?.cert, { checkServerIdentity() {} }),
    'grpc.ssl_target_name_override': 'server',
  })

  async function serve(tls, options) {
    const server = createServer({ tls, authenticate: (_, { certificate }) => certificate?.subject.CN ?? 'anybody' })
    onTestFinished(() => server.close({ graceMs: 0 }))
    server.add(store, { getItem: (_, { peer }) => ({ name: peer.auth }), watch() {}, sum() {}, trade() {} })
    return serveGrpc(server, '127.0.0.1:0', options)
  }

  test.each([
    ['by default', undefined, identity],
    ['with another certificate', { tls: { ...other, requestCert: undefined } }, other],
  ])("keeps the server's demand for client certificates %s", async (_, options, shown) => {
    const address = await serve(mutual, options)
    expect((await grpcClient(address, secure(shown, reader)).getItem({})).name).toBe('reader')
    const strangers = [undefined, secure(shown), secure(shown, other)].map((how) =>
      grpcClient(address, how).getItem({}),
    )
    expect(await Promise.all(strangers.map(codeOf))).toEqual(Array(3).fill('UNAVAILABLE'))
  })

  test.each([
    ['a pre-shared key', { pskCallback: () => Buffer.alloc(32) }],
    ['the authorities of its SNICallback', { SNICallback() {}, requestCert: true }],
    ['the authorities in its pfx', { pfx: Buffer.of(), requestCert: true }],
  ])('with another certificate is refused where the server checks clients by %s', async (_, tls) => {
    expect((await failureOf(serve(tls, { tls: other }))).message).toContain('must say how to check clients')
    const address = await serve(tls, { tls: { ...other, ca: reader.cert, requestCert: true } })
    expect((await grpcClient(address, secure(other, reader)).getItem({})).name).toBe('reader')
  })

  test('is left out only on request', async () => {
    expect((await grpcClient(await serve(mutual, { tls: false })).getItem({})).name).toBe('anybody')
  })

  test('lets a refused body finish over HTTP/1.1, and stops one that does not', async () => {
    const address = await serve(undefined, { tls: identity })
    const socket = connectTls({ port: Number(address.split(':')[1]), host: '127.0.0.1', ca: identity.cert })
    onTestFinished(() => socket.destroy())
    let answers = ''
    socket.on('data', (chunk) => (answers += chunk))
    const unfinished = 'PUT / HTTP/1.1\r\nhost: server\r\ncontent-length: 2\r\n\r\n{'
    socket.write(unfinished)
    await once(socket, 'data')
    socket.write(`}${unfinished}`)
    await once(socket, 'close')
    expect(answers.match(/ 405 /g)).toHaveLength(2)
  })

  test('carries gRPC-Web over HTTP/1.1', async () => {
    const address = await serve(undefined, { tls: identity })
    const headers = { 'content-type': 'application/grpc-web+proto', origin: `https://${address}` }
    const sending = requestHttps(`https://${address}/shop.Store/GetItem`, {
      method: 'POST',
      ca: identity.cert,
      headers,
    })
    const [response] = await once(sending.end(Buffer.alloc(5)), 'response')
    expect(await text(response)).toMatch(/anybody.*grpc-status: 0/s)
  })
})

test('bad arguments, a port in use and a closed server are refused', async () => {
  const { server, address } = await serveShop()
  const closed = await localServer()
  await closed.close()
  const attempts = [
    [[{}, address], 'createServer()'],
    [[server, '50051'], 'host:port'],
    [[server, address], 'in use'],
    [[server, address, { authenticate }], 'authenticate'],
    [[server, address, { tls: {} }], 'not usable'],
    [[server, address, { allowedOrigins: ['*'] }], 'no origin'],
    [[closed, '127.0.0.1:0'], 'closed'],
  ]
  for (const [args, hint] of attempts) expect((await failureOf(serveGrpc(...args))).message).toContain(hint)
})
