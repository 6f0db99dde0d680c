import { once } from 'node:events'
import { createServer as createHttpServer } from 'node:http'
import { describe, expect, onTestFinished, test } from 'vitest'
import { listenTcp } from '../index.js'
import { connectPair, dialOptions, End, frameOf, listen, until } from '../link-contract/harness.fixture.js'
import { failure } from '../memory/pool-contract.fixture.js'
import { makeCertificate } from './certificates.fixture.js'
import { dialError } from './setup-errors.js'
import { portOf, rawClient, rawServer, record, tcpSubject } from './tcp.fixture.js'

const [server, client, stranger] = ['server', 'client', 'foreignBytes'].map(makeCertificate)
const plain = tcpSubject()
const secure = tcpSubject(server, { ca: server.cert })
const preamble = (version) => Buffer.concat([Buffer.from('rdma-rpc\r\n'), Buffer.of(version, 0, 0, 0)])

/** Also checks that the server gives the place up. */
async function dialFailure(subject) {
  const { listener, seen } = await listen(subject)
  const error = await subject.dial(listener.address, dialOptions()).catch((error) => error)
  await until(() => seen.givenUp === 1)
  expect(seen.links).toEqual([])
  return error
}

describe('a listener', () => {
  test('names a port that is in use', async () => {
    const { listener } = await listen(plain)
    const second = listenTcp({ host: '127.0.0.1', port: portOf(listener.address) }, dialOptions())
    await expect(second).rejects.toEqual(failure('UNAVAILABLE', `${listener.address}: the port is in use`))
  })

  test('takes a preamble in pieces, and a batch right behind it', async () => {
    const { listener, seen } = await listen(plain)
    const { socket, received } = await rawClient(listener.address)
    socket.write(preamble(2).subarray(0, 5))
    await until(() => seen.admitted === 1)
    socket.write(Buffer.concat([preamble(2).subarray(5), record(1, frameOf('hi'))]))
    await expect.poll(received).toEqual(preamble(2))
    expect(await new End(seen.links[0]).start().texts(1)).toEqual(['hi'])
    expect(seen.links[0].address).toBe(`tcp://127.0.0.1:${socket.localPort}`)
  })

  test('tells a peer of another version its own', async () => {
    const { listener, seen } = await listen(plain)
    const { socket, closed, received } = await rawClient(listener.address)
    socket.write(preamble(1))
    await closed
    expect([...received().subarray(10)]).toEqual([2, 2, 0, 0])
    expect(seen.links).toEqual([])
  })

  describe.each([
    ['TCP', plain],
    ['TLS', secure],
  ])('on %s', (_, subject) => {
    test('tells an HTTP client what it is', async () => {
      const warnings = []
      const logger = { debug() {}, info() {}, warn: (_, message) => warnings.push(message) }
      const { listener, seen } = await listen(subject, { logger })
      await fetch(listener.address.replace('tcp', 'http'))
      const response = await fetch(listener.address.replace('tcp', 'http'))
      expect(warnings).toEqual([expect.stringContaining('serveGrpc()')])
      expect([response.status, await response.text()]).toEqual([400, expect.stringContaining('speaks rdma-rpc')])
      await until(() => seen.givenUp === seen.admitted)
    })

    test.each(['', 'rdma', '\x16\x03\x01'])('drops a peer that stops after %j', async (start) => {
      const { listener, seen } = await listen(subject, { setupTimeoutMs: 30 })
      const { socket, closed } = await rawClient(listener.address)
      socket.write(start)
      await closed
      await until(() => seen.givenUp === 1)
    })

    test('gives a place up when its peer leaves, or when it closes', async () => {
      const { listener, seen } = await listen(subject)
      const [leaving, staying] = [await rawClient(listener.address), await rawClient(listener.address)]
      await until(() => seen.admitted === 2)
      leaving.socket.destroy()
      await until(() => seen.givenUp === 1)
      await Promise.all([listener.close(), listener.close(), staying.closed])
      expect(seen.givenUp).toBe(2)
    })
  })

  test('keeps a bounded number of refused peers', async () => {
    const { listener } = await listen(plain, { admit: () => 'full' })
    const peers = await Promise.all(Array.from({ length: 140 }, () => rawClient(listener.address)))
    await expect.poll(() => peers.filter(({ socket }) => !socket.destroyed).length).toBe(128)
  })
})

describe('a dialler', () => {
  test('names an HTTP server as a stranger', async () => {
    const http = createHttpServer().listen(0, '127.0.0.1')
    onTestFinished(() => void http.close())
    await once(http, 'listening')
    const dialling = plain.dial(`tcp://127.0.0.1:${http.address().port}`, dialOptions())
    await expect(dialling).rejects.toEqual(failure('UNAVAILABLE', 'not an rdma-rpc server (it answered "HTTP/1.1 400'))
  })

  test('names both versions when they differ', async () => {
    const address = await rawServer((socket) => socket.end(preamble(9)))
    await expect(plain.dial(address, dialOptions())).rejects.toEqual(failure('FAILED_PRECONDITION', 'version 9'))
  })

  test('leaves a silent server when its signal fires', async () => {
    const controller = new AbortController()
    let left = false
    const address = await rawServer((socket) => {
      socket.once('data', () => controller.abort('enough'))
      socket.once('close', () => {
        left = true
      })
    })
    await expect(plain.dial(address, dialOptions(controller.signal))).rejects.toBe('enough')
    await until(() => left)
  })

  test.each([
    ['ENOTFOUND', 'host name is unknown'],
    ['ECONNREFUSED', 'nothing is listening'],
  ])('explains %s', (code, text) => {
    const ended = Object.assign(new Error(code), { code })
    expect(dialError('tcp://host:1', { ended }, 'none')).toEqual(failure('UNAVAILABLE', text))
  })
})

describe('TLS', () => {
  const mutual = { ...server, ca: client.cert, requestCert: true }

  test('shows each end the certificate of the other', async () => {
    const pair = await connectPair(tcpSubject(mutual, { ...client, ca: server.cert }))
    expect([pair.client, pair.server].map(({ link }) => link.certificate.subject.CN)).toEqual(['server', 'client'])
  })

  test('shows no certificate that was not verified', async () => {
    const lax = { rejectUnauthorized: false }
    for (const subject of [plain, tcpSubject({ ...mutual, ...lax }, { ...stranger, ...lax })]) {
      const pair = await connectPair(subject)
      expect([pair.client.link.certificate, pair.server.link.certificate]).toEqual([undefined, undefined])
    }
  })

  test.each([
    ['the client has no TLS', server, undefined, 'FAILED_PRECONDITION', 'server requires TLS'],
    ['the server has no TLS', undefined, {}, 'FAILED_PRECONDITION', 'does not speak TLS'],
    ['the server is not trusted', server, { ca: stranger.cert }, 'UNAUTHENTICATED', 'tls.ca'],
    ['the name is wrong', server, { ca: server.cert, servername: 'other' }, 'UNAUTHENTICATED', 'another name'],
    ['the client has no certificate', mutual, { ca: server.cert }, 'UNAUTHENTICATED', 'client certificate'],
    ['the client is not trusted', mutual, { ...stranger, ca: server.cert }, 'UNAVAILABLE', 'client certificate'],
    [
      'no version is shared',
      { ...server, minVersion: 'TLSv1.3' },
      { maxVersion: 'TLSv1.2' },
      'FAILED_PRECONDITION',
      'versions',
    ],
  ])('fails clearly when %s', async (_, serverTls, clientTls, code, text) => {
    expect(await dialFailure(tcpSubject(serverTls, clientTls))).toEqual(failure(code, text))
  })

  test('refuses options that cannot work', async () => {
    const unusable = failure('INVALID_ARGUMENT', '`tls` options')
    const garbage = { key: 'no', cert: 'pem' }
    for (const tls of [{}, garbage]) await expect(listen(tcpSubject(tls))).rejects.toEqual(unusable)
    const { listener } = await listen(secure)
    await expect(tcpSubject(undefined, garbage).dial(listener.address, dialOptions())).rejects.toEqual(unusable)
  })
})
