import { parseAddress } from '@rdma-rpc/core'
import { describeRdma, listenRdma } from '@rdma-rpc/native'
import { describe, expect, test } from 'vitest'
import {
  connectPair,
  countDescriptors,
  dialOptions,
  host,
  listen,
  pinnedKiB,
  rdmaSubject,
  until,
} from '../links.fixture.js'

const subject = rdmaSubject()
const listenAt = (host, port = 0) => listen({ listen: (options) => listenRdma({ host, port }, options) })
const failure = (code, text) => ({ code, message: expect.stringMatching(text) })
/** Reserved for documentation, so that no host has it. */
const nobodys = '203.0.113.9'

describe('an address', () => {
  test.each(['127.0.0.1', 'localhost', '0:0:0:0:0:0:0:1'])(
    'of %s is refused, with one that would work',
    async (name) => {
      const refusal = failure('INVALID_ARGUMENT', new RegExp(`loopback.*${host}`))
      await expect(listenAt(name)).rejects.toMatchObject(refusal)
      const address = `rdma://${name.includes(':') ? `[${name}]` : name}:7000`
      await expect(subject.dial(address, dialOptions())).rejects.toMatchObject(refusal)
    },
  )

  test('that is a wildcard can be listened on, but not dialled', async () => {
    const { listener, seen } = await listenAt('0.0.0.0')
    const refusal = failure('INVALID_ARGUMENT', new RegExp(`wildcard.*${host}`))
    await expect(subject.dial(listener.address, dialOptions())).rejects.toMatchObject(refusal)
    const link = await subject.dial(listener.address.replace('0.0.0.0', host), dialOptions())
    await until(() => seen.links.length === 1)
    await link.close(0)
  })

  test('that no device has is refused, with one that would work', async () => {
    await expect(listenAt(nobodys)).rejects.toMatchObject(failure('UNAVAILABLE', `no RDMA device has.*${host}`))
    const { listener } = await listen(subject)
    const dialling = rdmaSubject({ rdma: { sourceAddress: nobodys } }).dial(listener.address, dialOptions())
    await expect(dialling).rejects.toMatchObject(failure('UNAVAILABLE', `rdma.sourceAddress ${nobodys}.*${host}`))
  })

  test('in use is refused, and free again once its listener has closed', async () => {
    const { listener } = await listen(subject)
    const { port } = parseAddress(listener.address)
    await expect(listenAt(host, port)).rejects.toMatchObject(failure('UNAVAILABLE', /port is in use.*another port/))
    await listener.close()
    await expect(subject.dial(listener.address, dialOptions())).rejects.toMatchObject(
      failure('UNAVAILABLE', /nothing listens there/),
    )
    expect((await listenAt(host, port)).listener.address).toBe(listener.address)
  })
})

describe('options', () => {
  test('the smaller buffers of the two ends bound a frame', async () => {
    const sizes = [{ rdma: { bufferBytes: 65536, queueDepth: 4 } }, { rdma: { bufferBytes: 3000 } }]
    const { client, server } = await connectPair(rdmaSubject(...sizes))
    expect([client.link.maxFrameBytes, server.link.maxFrameBytes]).toEqual([3000, 3000])
    await server.send('x'.repeat(2988))
    expect(await client.texts(1)).toEqual(['x'.repeat(2988)])
  })

  test('large buffers, which are pinned in the background, work and are returned also by a set-up that is given up', async () => {
    const large = rdmaSubject({ rdma: { bufferBytes: 2 ** 20, queueDepth: 2 } })
    const pinned = pinnedKiB()
    const { client, server } = await connectPair(large)
    await client.send('x'.repeat(1_000_000))
    expect((await server.texts(1))[0]).toHaveLength(1_000_000)
    await Promise.all([client.link.close(0), server.link.close(0)])

    const { listener, seen } = await listen(large, { setupTimeoutMs: 1 })
    await large.dial(listener.address, dialOptions()).then(
      (link) => link.close(0),
      () => {},
    )
    await until(() => seen.givenUp + seen.links.length === 1)
    await seen.links[0]?.close(0)
    await until(() => pinnedKiB() <= pinned)
  })

  test('a source address, a traffic class and an ACK timeout are accepted by the kernel', async () => {
    const rdma = { sourceAddress: host, trafficClass: 104, ackTimeoutMs: 500 }
    const { client, server } = await connectPair(rdmaSubject({ rdma }))
    expect(parseAddress(server.link.address).host).toBe(host)
    await client.send('tuned')
    expect(await server.texts(1)).toEqual(['tuned'])
  })
})

test.each([true, false])(
  'connections pin little at each end, and closing returns it all (windows: %s)',
  async (windows) => {
    const lean = rdmaSubject({ rdma: { windows } })
    const { listener, seen } = await listen(lean)
    const [descriptors, pinned] = [countDescriptors(), pinnedKiB()]
    const links = []
    while (links.length < 12) links.push(await lean.dial(listener.address, dialOptions()))
    await until(() => seen.links.length === links.length)
    links.push(...seen.links)
    const each = (pinnedKiB() - pinned) / links.length
    expect(each).toBeGreaterThanOrEqual(links[0].stats().pinnedBytes / 1024)
    // So few lose some to whole pages. A card pins the rings of its queues too.
    expect(each).toBeLessThanOrEqual(process.env.RDMA_RPC_LAB ? 52 : 104)
    expect(countDescriptors() - descriptors).toBeLessThanOrEqual(2)
    await Promise.all(links.map((link) => link.close(1000)))
    expect(links[0].stats().pinnedBytes).toBe(0)
    expect([countDescriptors(), pinnedKiB()]).toEqual([descriptors, pinned])
  },
)

test('the report lists the device, an active port and the address', () => {
  const { problem, devices, addresses } = describeRdma()
  expect(problem).toBeUndefined()
  const { device } = addresses.find(({ address }) => address === host)
  expect(devices.find(({ name }) => name === device).ports).toContainEqual(expect.objectContaining({ state: 'active' }))
})
