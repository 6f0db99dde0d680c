import { describe, expect, test } from 'vitest'
import { connectPair, dialOptions, End, frameOf, listen, openMemory, rdmaSubject, until } from './links.fixture.js'
import { batch, greeting, RawPeer } from './raw-peer.fixture.js'

const subject = rdmaSubject()
const [data, credit, goodbye] = [1, 2, 3]

async function acceptRawPeer(peerGreeting = greeting()) {
  const { listener, seen } = await listen(subject)
  const peer = new RawPeer()
  expect(await peer.connect(listener.address, peerGreeting)).toMatchObject({ type: 'ESTABLISHED' })
  peer.send(batch(data))
  await until(() => seen.links.length === 1)
  return { peer, server: new End(seen.links[0]).start() }
}

describe('a client that is not ours', () => {
  test('is served if it follows the documented protocol', async () => {
    const { peer, server } = await acceptRawPeer()
    expect(server.link.maxFrameBytes).toBe(1024)
    peer.send(batch(data, 0, frameOf('hi')))
    peer.send(batch(goodbye))
    await until(() => server.errors.length > 0)
    expect(server.frames.map(String)).toEqual(['hi'])
    expect(server.errors[0].message).toMatch(/closed the connection/)
  })

  test.each([
    ['no private data', Buffer.alloc(0), /does not speak rdma-rpc/],
    ['an earlier version', greeting({ version: 1 }), /speaks version 1 of the protocol, and this end version 2/],
    ['no buffers', greeting({ queueDepth: 0 }), /out of range/],
    ['no first credit', greeting({ firstCredits: 0 }), /out of range/],
    ['tiny buffers', greeting({ bufferBytes: 8 }), /out of range/],
  ])('is rejected for %s, before it is admitted', async (_, privateData, reason) => {
    const { listener, seen } = await listen(subject)
    const answer = await new RawPeer().connect(listener.address, privateData)
    expect(answer.type).toBe('REJECTED')
    expect(Buffer.from(answer.privateData).toString('latin1')).toMatch(reason)
    expect(seen.admitted).toBe(0)
  })

  test("cannot attach a path without a connection's token", async () => {
    const { listener, seen } = await listen(subject)
    const join = Buffer.concat([greeting(), Buffer.of(3, 0), Buffer.alloc(16, 7), Buffer.of(1, 0, 0, 0)])
    const answer = await new RawPeer().connect(listener.address, join)
    expect(Buffer.from(answer.privateData).toString('latin1')).toMatch(/no such connection/)
    expect(seen.admitted).toBe(0)
  })

  test('cannot attach a path with its token either, before anything is granted to it', async () => {
    const { listener } = await listen(subject)
    const withTerms = (...terms) => Buffer.concat([greeting(), ...terms])
    const { privateData } = await new RawPeer().connect(listener.address, withTerms(Buffer.of(1, 2)))
    const join = withTerms(Buffer.of(3, 0), privateData.subarray(20, 36), Buffer.of(1, 0, 0, 0))
    const answer = await new RawPeer().connect(listener.address, join)
    expect(Buffer.from(answer.privateData).toString('latin1')).toMatch(/no use for a further path yet/)
  })

  test('loses its place if it never says hello', async () => {
    const { listener, seen } = await listen(subject, { setupTimeoutMs: 200 })
    await new RawPeer().connect(listener.address, greeting())
    await until(() => seen.givenUp === 1)
    expect(seen.links).toEqual([])
  })

  test.each([
    ['a batch shorter than its header', Buffer.of(data), /shorter than its header/],
    ['a batch of an unknown kind', batch(9), /unknown kind 9/],
    ['a notice that the greetings did not agree on', batch(4, 0, Buffer.alloc(16)), /unknown kind 4/],
    ['credit that was never spent', batch(credit, 1), /more credit than was spent/],
    ['a credit batch without credit', batch(credit), /returned no credit/],
    ['an unknown flag', Buffer.of(data, 4, 0, 0), /unknown kind 1025/],
    ['a batch longer than a buffer', batch(data, 0, Buffer.alloc(12_000)), /longer than agreed/],
  ])('loses only its own connection for %s', async (_, bytes, reason) => {
    const bystanders = await connectPair(subject)
    const { peer, server } = await acceptRawPeer()
    peer.send(bytes)
    await until(() => server.errors.length > 0)
    expect(server.errors[0].message).toMatch(reason)
    expect(server.frames).toEqual([])
    await bystanders.client.send('unharmed')
    expect(await bystanders.server.texts(1)).toEqual(['unharmed'])
  })

  test('is dropped if it ignores its credits, and only delays those that share its receive queue', async () => {
    const bystanders = await connectPair(subject)
    const { peer, server } = await acceptRawPeer(greeting({ firstCredits: 2 }))
    const block = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 200)
    // While nothing is reposted it takes every receive, so that the bystander's SEND finds none.
    for (let count = 0; count < 30; count++) peer.send(batch(data, 0, frameOf('more')))
    block()
    void bystanders.client.send('delayed')
    block()
    await until(() => server.errors.length > 0)
    expect(server.errors[0].message).toMatch(/without credit/)
    expect(server.frames.length).toBeLessThanOrEqual(2)
    expect(await bystanders.server.texts(1)).toEqual(['delayed'])
    expect([...bystanders.client.errors, ...bystanders.server.errors]).toEqual([])
  })

  test('ends the link when it vanishes, after its last batch', async () => {
    const { peer, server } = await acceptRawPeer()
    peer.send(batch(data, 0, frameOf('last')))
    await server.texts(1)
    peer.close()
    await until(() => server.errors.length > 0)
    expect(server.errors).toMatchObject([{ code: 'UNAVAILABLE', message: expect.stringMatching(/without a goodbye/) }])
  })

  test('is not asked for atomics that it did not announce', async () => {
    const allocate = await openMemory(subject, 4096)
    const { server } = await acceptRawPeer()
    const grant = await server.link.grant((await allocate(8)).extent, 'rw')
    await expect(server.link.fetchAdd(grant, 1n)).rejects.toMatchObject({
      code: 'UNIMPLEMENTED',
      message: expect.stringMatching(/device.* has none/),
    })
  })
})

describe('a server that is not ours', () => {
  test.each([
    ['accepts', (peer) => peer.accept(Buffer.from('hello there, stranger')), /does not speak rdma-rpc/],
    ['accepts in a later version', (peer) => peer.accept(greeting({ version: 7 })), /speaks version 7/],
    ['rejects', (peer) => peer.reject(Buffer.from('go away, stranger')), /does not speak rdma-rpc/],
  ])('is named as such when it %s', async (_, answer, reason) => {
    const peer = new RawPeer()
    const outcome = subject.dial(peer.listen(), dialOptions()).catch((error) => error)
    await answer(peer)
    expect(await outcome).toMatchObject({ code: 'FAILED_PRECONDITION', message: expect.stringMatching(reason) })
  })

  test('holds a dial only until its signal, if it never answers', async () => {
    const peer = new RawPeer()
    const controller = new AbortController()
    const outcome = subject.dial(peer.listen(), dialOptions(controller.signal)).catch((error) => error)
    expect(await peer.nextEvent()).toMatchObject({ type: 'CONNECT_REQUEST' })
    controller.abort('late')
    expect(await outcome).toBe('late')
  })
})
