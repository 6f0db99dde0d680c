import { bytes, method, oneway, service, struct, value } from 'rdma-rpc'
import { describe, expect, test } from 'vitest'
import { localPair, range, sameBytes } from '../../support/index.js'

const store = service('store', {
  value: method(value(), value()),
  bytes: method(bytes(), value()),
  struct: method(struct({ data: 'bytes' }), value()),
  note: oneway(value()),
  fetch: method(value(), value()),
})

async function delaying(_, next) {
  await new Promise(setImmediate)
  await next()
  await new Promise(setImmediate)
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
    const handlers = { value: see, bytes: see, struct: see, note: see, fetch }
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

  test('a call with retries is not sent if a getter in its argument cancels it', async () => {
    const { client, seen } = await setUp()
    const controller = new AbortController()
    const argument = {
      get field() {
        return controller.abort()
      },
    }
    const call = client.value(argument, { signal: controller.signal, retries: 1 })
    await expect(call).rejects.toMatchObject({ code: 'CANCELLED' })
    await client.value('next')
    expect(seen).toEqual(['next'])
  })

  test('an array is captured even if the link is backed up, and may then be detached', async () => {
    const { client, seen } = await setUp()
    const data = new Uint8Array(200_000)
    const calls = range(45).map((fill) => {
      data.fill(fill)
      return fill % 3 === 0 ? client.bytes(data) : fill % 3 === 1 ? client.value({ data }) : client.struct({ data })
    })
    detach(data)
    await Promise.all(calls)
    expect(fillsOf(seen.map((input) => input.data ?? input)).sort((a, b) => a - b)).toEqual(range(45))
  })
})
