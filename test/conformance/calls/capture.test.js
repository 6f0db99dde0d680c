import { bytes, channel, method, oneway, service, stream, struct, value } from 'rdma-rpc'
import { describe, expect, test } from 'vitest'
import { collect, failureOf, localPair, pattern, range, sameBytes } from '../../support/index.js'

const copiedBytes = 64 * 1024
const borrowedBytes = 3 * 1024 * 1024

const store = service('store', {
  value: method(value(), value()),
  bytes: method(bytes(), value()),
  struct: method(struct({ data: 'bytes' }), value()),
  note: oneway(value()),
  upload: method(stream(bytes()), value()),
  pipe: channel(bytes(), value()),
  fetch: method(value(), value()),
  download: method(value(), stream(bytes())),
})

async function delaying(_, next) {
  await new Promise(setImmediate)
  await next()
  await new Promise(setImmediate)
}

function* refilling(length) {
  const buffer = new Uint8Array(length)
  for (const fill of range(3)) yield buffer.fill(fill)
}

function fillsOf(arrays) {
  return arrays.map((array) => (sameBytes(array, Buffer.alloc(array.length, array[0])) ? array[0] : 'mixed'))
}

function detach(array) {
  structuredClone(array.buffer, { transfer: [array.buffer] })
}

describe.each([
  ['without middleware', []],
  ['with middleware that waits', [delaying]],
])('%s', (_, use) => {
  async function setUp(fetch = () => {}) {
    const seen = []
    const see = (input) => void seen.push(input)
    const seeAll = async (items) => void seen.push(...(await collect(items)))
    const handlers = {
      value: see,
      bytes: see,
      struct: see,
      note: see,
      upload: seeAll,
      pipe: seeAll,
      fetch,
      download: refilling,
    }
    return { seen, ...(await localPair(store, handlers, { both: { use } })) }
  }

  test('changing an argument or its metadata after the call has no effect', async () => {
    const { client, seen } = await setUp((_, call) => call.metadata)
    const argument = { list: [1], map: new Map([['key', 1]]), floats: Float32Array.of(1) }
    const original = structuredClone(argument)
    const metadata = { token: Uint8Array.of(1) }
    const calls = Promise.all([client.fetch(undefined, { metadata }), client.value(argument), client.note(argument)])
    argument.list.push(2)
    argument.map.clear()
    argument.floats[0] = 2
    metadata.token[0] = 2
    metadata.added = 'later'
    expect((await calls)[0]).toEqual({ token: Uint8Array.of(1) })
    await expect.poll(() => seen).toEqual([original, original])
  })

  test('binary values of up to 64 KiB are copied, even if the link is backed up', async () => {
    const { client, seen } = await setUp()
    const data = new Uint8Array(copiedBytes)
    const calls = range(45).map((fill) => {
      data.fill(fill)
      return fill % 3 === 0 ? client.bytes(data) : fill % 3 === 1 ? client.value({ data }) : client.struct({ data })
    })
    detach(data)
    await Promise.all(calls)
    expect(fillsOf(seen.map((input) => input.data ?? input)).sort((a, b) => a - b)).toEqual(range(45))
  })

  test('a larger one is free again once its call, message or send has settled', async () => {
    const { client, seen } = await setUp()
    const data = new Uint8Array(borrowedBytes)
    await client.bytes(data.fill(1))
    await client.note(data.fill(2))
    data.fill(0)
    await expect.poll(() => seen.length).toBe(2)
    const pipe = await client.pipe()
    await pipe.send(data.fill(3))
    await pipe.send(data.fill(4))
    data.fill(0)
    await pipe.end()
    await collect(pipe)
    expect(fillsOf(seen)).toEqual([1, 2, 3, 4])
  })

  test('trySend borrows nothing', async () => {
    const { client, seen } = await setUp()
    const pipe = await client.pipe()
    const data = new Uint8Array(borrowedBytes).fill(1)
    expect(pipe.trySend(data)).toBe(true)
    data.fill(0)
    await pipe.end()
    await collect(pipe)
    expect(fillsOf(seen)).toEqual([1])
  })

  test.each([100, borrowedBytes])('a source may refill its %i bytes whenever it is pulled', async (length) => {
    const { client, seen } = await setUp()
    await client.upload(refilling(length))
    expect(fillsOf(seen)).toEqual([0, 1, 2])
    expect(fillsOf(await collect(client.download(length)))).toEqual([0, 1, 2])
  })

  test('a result is free again once onEnd runs', async () => {
    const { client } = await setUp((_, call) => {
      const data = pattern(borrowedBytes)
      call.onEnd(() => data.fill(0))
      return { data }
    })
    expect(sameBytes((await client.fetch()).data, pattern(borrowedBytes))).toBe(true)
  })

  test('detaching a borrowed argument fails that call alone', async () => {
    const { client, seen } = await setUp()
    const data = new Uint8Array(borrowedBytes)
    const calls = [client.bytes(data), client.value({ data }), client.note(data)].map(failureOf)
    detach(data)
    const refusal = { code: 'INVALID_ARGUMENT', message: expect.stringContaining('detached') }
    expect(await Promise.all(calls)).toMatchObject([refusal, refusal, refusal])
    await client.value('afterwards')
    expect(seen).toEqual(['afterwards'])
  })

  test('detaching a borrowed result fails its call', async () => {
    const { client } = await setUp(() => {
      const data = new Uint8Array(borrowedBytes)
      setImmediate(detach, data)
      return data
    })
    await expect(client.fetch()).rejects.toMatchObject({
      code: 'INTERNAL',
      message: expect.stringContaining('detached'),
    })
  })

  test('a cancelled call gives its argument back at once, and no handler sees part of it', async () => {
    const { client, seen } = await setUp()
    const controller = new AbortController()
    const data = new Uint8Array(8 * borrowedBytes)
    const cancelled = failureOf(client.bytes(data, { signal: controller.signal }))
    await new Promise(setImmediate)
    controller.abort()
    expect((await cancelled).code).toBe('CANCELLED')
    detach(data)
    await client.bytes(new Uint8Array(borrowedBytes).fill(7))
    expect(fillsOf(seen)).toEqual([7])
  })
})
