// What depends most on the link, in both directions: large messages, a stalled reader and a killed peer.
import { describe, expect, test } from 'vitest'
import { failureOf, pattern, range, sameBytes, scaled } from '../support/index.js'
import {
  expectQuietPython,
  FOREVER_MS,
  nodeServer,
  pythonClient,
  pythonPair,
  recorded,
  startPython,
} from './python.fixture.js'

expectQuietPython()

describe('with a Python server', () => {
  test('more large messages than there are slots cross at once, among small ones', async () => {
    const { client } = await pythonPair()
    const sent = range(7).flatMap((seed) => [pattern(scaled(1_500_000, 20_000) + seed, seed), pattern(seed, seed)])
    const echoed = await Promise.all(sent.map((bytes) => client.echo({ bytes })))
    expect(echoed.filter(({ bytes }, index) => !sameBytes(bytes, sent[index]))).toEqual([])
  })

  test('a stalled reader holds one window, and blocks no other call', async () => {
    const { client } = await pythonPair({ limits: { stream_window_bytes: 4096 } })
    const items = client.produce({ tag: 'a', count: 1e9, size: 992 }, { streamWindowBytes: 4096 })
    let pulled = 0
    function* source() {
      while (++pulled < 1000) yield new Uint8Array(992)
    }
    void failureOf(client.stall(source()))
    await recorded(client, 'produced').toBe(4)
    expect([(await client.record('a')).produced, pulled]).toEqual([4, 4])

    let index = 0
    for await (const item of items) if (item[0] !== index++ || index === 20) break
    expect(index).toBe(20)
    await recorded(client, 'cancelled').toBe(1)
  })

  test('a killed server fails its calls, and the client finds its successor', async () => {
    const { python, client } = await pythonPair()
    const failed = failureOf(client.sleep({ tag: 'a', ms: FOREVER_MS }))
    await recorded(client, 'sleeping').toBe(1)
    python.kill()
    expect((await failed).code).toBe('UNAVAILABLE')
    // The address is free once the kernel has closed the last of the process's descriptors.
    await expect.poll(() => startPython({}, python.address)).toBeDefined()
    expect(await client.echo(1, { waitForReady: true })).toBe(1)
  })
})

describe('with a Python client', () => {
  test('arrays come back whole, and a stalled reader holds one window', async () => {
    const [server, { check }] = await Promise.all([nodeServer(), pythonClient()])
    await check('arrays', server.address, { size: scaled(1_000_000, 20_000) })
    await check('stalled_reader', server.address)
    expect(server.logs).toEqual([])
  })

  test('a forked child changes neither the memory nor the connection of its parent', async () => {
    const [server, { check }] = await Promise.all([nodeServer(), pythonClient()])
    expect(await check('forked_child', server.address)).toBeNull()
    expect(server.logs).toEqual([])
  })

  test('a killed client has its calls cancelled', async () => {
    const [server, { python, check }] = await Promise.all([nodeServer(), pythonClient()])
    const failed = failureOf(check('sleep', server.address, { tag: 'a', ms: FOREVER_MS }))
    await expect.poll(() => server.record('a').sleeping).toBe(1)
    python.kill()
    await Promise.all([failed, expect.poll(() => server.record('a').cancelled).toBe(1)])
  })
})
