import { createServer, isSpan, list, method, move, optional, service, stream, struct, topic, value } from 'rdma-rpc'
import { expect, test } from 'vitest'
import { z } from 'zod'
import { collect, deferred, failureOf, link, pattern, range, scaled } from '../../support/index.js'
import { bytesOf, failure, inEachGrantMode, KiB, MiB } from './pair.fixture.js'
import { drained, fill, holds, spanPair, usedBytesReach, waitsReach } from './spans.fixture.js'

inEachGrantMode((both) => {
  test('spans anywhere in a payload arrive as blocks, which a handler may return', async () => {
    const large = scaled(3 * MiB, 300 * KiB) + 5
    const options = { both: { ...both, maxMessageBytes: KiB }, nearBytes: 3 * large, farBytes: 2 * large }
    let usedInHandler
    const { client, near, far } = await spanPair(
      {
        call(input) {
          usedInHandler = far.pool.stats().usedBytes
          return input
        },
      },
      options,
    )
    const [big, small] = [await near.alloc(pattern(large, 1)), await near.alloc(pattern(64, 2))]
    const echoed = await client.call({ big, rest: [new Map([['one', small.subspan(0, 1)]]), 'text', small] })
    const blocks = [echoed.big, echoed.rest[0].get('one'), echoed.rest[2]]
    expect(blocks.map((block) => block.byteLength)).toEqual([large, 1, 64])
    expect([holds(blocks[0], 1), holds(blocks[1], 2), holds(blocks[2], 2), holds(big, 1)]).not.toContain(false)
    expect(usedInHandler).toBeGreaterThan(large)
    for (const block of [...blocks, big, small]) block.release()
    await drained(near, far)
  })
})

test('a moved block is lost at once, goes there and back, and is copied only where it must be', async () => {
  const { client, connection, server, near, far } = await spanPair({
    call(block) {
      bytesOf(block)[0]++
      return move(block)
    },
  })
  let block = await near.alloc(pattern(256 * KiB, 1))
  for (let trip = 0; trip < 3; trip++) {
    const view = bytesOf(block)
    const returning = client.call(move(block))
    expect(view.length).toBe(0)
    expect(() => bytesOf(block)).toThrow(failure('FAILED_PRECONDITION', /released/))
    block = await returning
  }
  bytesOf(block)[0] -= 3
  expect(holds(block, 1)).toBe(true)
  const received = connection.stats().bytesReceived + server.stats().bytesReceived
  expect(Math.floor(received / (256 * KiB))).toBe(link === 'shm' ? 0 : 6)
  block.release()
  await drained(near, far)
})

test('a moved block that is never sent makes no other call search its payload', async () => {
  const { client, near } = await spanPair({ call: (input) => input })
  let looks = 0
  const ownKeys = (target) => {
    looks++
    return Reflect.ownKeys(target)
  }
  const watched = () => new Proxy({ rows: [1] }, { ownKeys })
  await client.call(watched())
  const looksOfOneCall = looks
  const unsent = move(await near.alloc(64))
  await client.call(watched())
  expect(looks).toBe(2 * looksOfOneCall)
  await client.call(unsent).then((block) => block.release())
})

test('what a one-way or channel handler returns is no payload, so a moved block in it is left to its owner', async () => {
  const stored = new Map()
  const handlers = { tell: (key) => stored.set(key, 0), talk: () => stored, call: () => stored.get('block') }
  const { client, near, far } = await spanPair(handlers)
  stored.set('block', move(await far.alloc(pattern(64, 3))))
  await client.tell('key')
  for await (const _ of await client.talk());
  const block = await client.call()
  expect(holds(block, 3)).toBe(true)
  block.release()
  await drained(near, far)
})

test('a moved block cannot be sent twice, and a subspan cannot be moved', async () => {
  const { client, near, far } = await spanPair({ call() {} })
  const [first, second] = [await near.alloc(64), await near.alloc(64)]
  expect(() => move(first.subspan(8))).toThrow(failure('INVALID_ARGUMENT', /whole block/))
  await client.call(move(first))
  expect(() => move(first)).toThrow(failure('FAILED_PRECONDITION'))
  await expect(client.call(first)).rejects.toEqual(failure('FAILED_PRECONDITION', /released/))
  await expect(client.call([move(second), second])).rejects.toEqual(failure('FAILED_PRECONDITION', /released/))
  await drained(near, far)
})

test("an input's blocks are released after the handler, unless it keeps them", async () => {
  let given
  const { client, near, far } = await spanPair({
    async call(input, call) {
      given = input
      expect(() => call.keep(input[0].subspan(1))).toThrow(failure('INVALID_ARGUMENT'))
      call.keep(input[1])
    },
  })
  await client.call([await near.alloc(pattern(64, 1)), move(await near.alloc(pattern(128, 2)))])
  await usedBytesReach(far.pool, 128)
  expect(() => bytesOf(given[0])).toThrow(failure('FAILED_PRECONDITION'))
  expect(holds(given[1], 2)).toBe(true)
})

test('items and one-way messages carry spans in order, and a source may reuse its block', async () => {
  const told = []
  const allTold = deferred()
  const count = scaled(20, 3)
  const { client, near, far } = await spanPair({
    async *both(blocks) {
      for await (const block of blocks) yield move(block)
    },
    tell: (message) => void (told.push(isSpan(message) ? bytesOf(message)[0] : message) === 3 && allTold.resolve()),
  })
  const block = await near.alloc(10 * KiB)
  function* source() {
    for (const seed of range(count)) {
      bytesOf(block).set(pattern(10 * KiB, seed))
      yield block
    }
  }
  const items = await collect(client.both(source()))
  expect(items.map(holds)).toEqual(Array(count).fill(true))
  await Promise.all([client.tell(items[1]), client.tell('between'), client.tell(move(items[2])), allTold.promise])
  expect(told).toEqual([1, 'between', 2])
  for (const item of [block, ...items]) item.release()
  await drained(near, far)
})

test('a channel sends spans, and trySend takes only moved ones', async () => {
  const { client, near, far } = await spanPair({
    async talk(channel) {
      for await (const block of channel) await channel.send(move(block))
    },
  })
  const channel = await client.talk()
  expect(channel.trySend(move(await near.alloc(pattern(100, 1))))).toBe(true)
  const { value: block } = await channel[Symbol.asyncIterator]().next()
  expect(holds(block, 1)).toBe(true)
  expect(() => channel.trySend(block)).toThrow(failure('INVALID_ARGUMENT', /Use send\(\), or move\(\)/))
  await expect(channel.send(move(block))).rejects.toEqual(failure('INVALID_ARGUMENT'))
  await drained(near, far)
})

test('a schema checks spans, and the blocks of what it refuses are released', async () => {
  const tensor = z.object({ pixels: z.custom(isSpan), width: z.number() })
  const Checked = service('Checked', { echo: method(tensor, value()), give: method(value(), tensor) })
  const Listed = service('Listed', { list: method(value(), stream(tensor)) })
  const handlers = { echo: ({ pixels }) => pixels.byteLength, give: (pixels) => ({ pixels }) }
  const { client, server, connection, near, far } = await spanPair(handlers, { service: Checked })
  server.add(Listed, { list: (pixels) => [{ pixels }, { pixels, width: 1 }] })
  const pixels = await near.alloc(64)
  expect(await client.echo({ pixels, width: 8 })).toBe(64)
  await expect(client.echo({ pixels })).rejects.toEqual(failure('INVALID_ARGUMENT', /width/))
  await expect(client.echo({ pixels: bytesOf(pixels), width: 8 })).rejects.toEqual(failure('INVALID_ARGUMENT'))
  await expect(client.give(pixels)).rejects.toEqual(failure('INTERNAL', /width/))
  await expect(collect(connection.client(Listed).list(pixels))).rejects.toEqual(failure('INTERNAL', /width/))
  pixels.release()
  await drained(near, far)
})

test('a struct has spans as fields', async () => {
  const Packed = service('Packed', { split: method(struct({ at: 'u32', whole: 'span' }), list('span')) })
  const split = ({ at, whole }) => [whole.subspan(0, at), whole.subspan(at)]
  const { client, near } = await spanPair({ split }, { service: Packed })
  const whole = await near.alloc(pattern(300, 1))
  const parts = await client.split({ at: 251, whole })
  expect(parts.map((part) => [part.byteLength, holds(part, 1)])).toEqual([
    [251, true],
    [49, true],
  ])
  await expect(client.split({ at: 1, whole: bytesOf(whole) })).rejects.toEqual(failure('INVALID_ARGUMENT', /a span/))
})

test("blocks in fields that the receiver's schema lacks are released for it", async () => {
  const define = (fields) => service('Packed', { get: method(value(), struct({ id: 'u8', ...fields })) })
  const newer = define({ whole: optional('span'), more: optional(value()) })
  const get = async () => ({ id: 1, whole: move(await far.alloc(64)), more: { parts: [move(await far.alloc(64))] } })
  const { connection, near, far } = await spanPair({ get }, { service: newer })
  expect(await connection.client(define({})).get()).toEqual({ id: 1 })
  await drained(near, far)
})

test('a receiver without a pool fails that call alone, and names the option', async () => {
  const handlers = { call: async (input) => input ?? move(await far.alloc(64)), upload: collect }
  const noPool = { pool: undefined }
  const { client, near, far } = await spanPair(handlers, { server: noPool, connect: noPool })
  const refusal = failure('FAILED_PRECONDITION', /the option `pool`/)
  await expect(client.call(move(await near.alloc(64)))).rejects.toEqual(refusal)
  await expect(client.tell(move(await near.alloc(64)))).rejects.toEqual(refusal)
  await expect(client.upload([move(await near.alloc(64)), move(await near.alloc(64))])).rejects.toEqual(refusal)
  await expect(client.call()).rejects.toEqual(failure('INTERNAL', /the option `pool`/))
  expect(await client.call('alive')).toBe('alive')
  expect(() => createServer({ pool: Promise.resolve(far.pool) })).toThrow(failure('INVALID_ARGUMENT', /await/))
  await drained(near, far)
})

test('what can never arrive fails at once', async () => {
  const news = topic()
  const { client, near, far } = await spanPair(
    {
      call(input, call) {
        throw call.error('refused', move(input))
      },
      download: () => news.subscribe({ onLag: 'wait' }),
    },
    { farBytes: 128 },
  )
  const block = await near.alloc(65)
  await expect(client.call([block, block])).rejects.toEqual(failure('RESOURCE_EXHAUSTED', /never fits.*128 bytes/))
  await expect(client.call({ a: block.subspan(65) })).rejects.toEqual(failure('INVALID_ARGUMENT', /value\.a.*empty/))
  await expect(client.call(block)).rejects.toEqual(failure('INTERNAL', /error's data/))
  await drained(far)
  await far.pool.close()
  await expect(client.call(block)).rejects.toEqual(failure('FAILED_PRECONDITION', /pool is closed/))
})

test('a full pool makes a call wait within its deadline, and other calls pass', async () => {
  const seen = []
  const { client, near, far } = await spanPair({ call: (input) => void seen.push(isSpan(input) ? 'span' : input) })
  const [filler, block] = [await fill(far), await near.alloc(64)]
  const late = failureOf(client.call(move(await near.alloc(64)), { timeoutMs: 50 }))
  const patient = range(6).map(() => client.call(block))
  await client.call('plain')
  expect(await late).toEqual(failure('DEADLINE_EXCEEDED'))
  expect(seen).toEqual(['plain'])
  filler.release()
  await Promise.all(patient)
  expect(seen).toEqual(['plain', ...Array(6).fill('span')])
  block.release()
  await drained(near, far)
})

test('a message gets all of its blocks or none', async () => {
  const { client, near, far } = await spanPair({ call: (blocks) => blocks.length }, { farBytes: 4 * KiB })
  const [taken, block] = [await far.alloc(2 * KiB), await near.alloc(KiB)]
  const calls = range(2).map(() => client.call([block, block, block]))
  await waitsReach(far, 2)
  expect(far.pool.stats().usedBytes).toBe(2 * KiB)
  taken.release()
  expect(await Promise.all(calls)).toEqual([3, 3])
})

test('inputs that would fill the pool leave room for what their handlers allocate', async () => {
  async function transform(input) {
    const output = await far.pool.alloc(2 * KiB)
    bytesOf(output).set(bytesOf(input))
    input.release()
    return move(output)
  }
  const started = deferred()
  const handlers = {
    call: (input) => started.promise.then(() => transform(input)),
    async *both(inputs) {
      await started.promise
      for await (const input of inputs) yield await transform(input)
    },
  }
  const { client, near, far } = await spanPair(handlers, { farBytes: 4 * KiB, both: { streamWindowBytes: KiB } })
  const block = await near.alloc(pattern(KiB, 1))
  const check = (output) => {
    expect(holds(output.subspan(0, KiB), 1)).toBe(true)
    output.release()
  }
  const count = scaled(12, 4)
  const calls = range(count).map(() => client.call(block).then(check))
  const streams = range(count).map(async () => {
    for await (const output of client.both([block, block])) check(output)
  })
  await waitsReach(far, 2 * count - 2)
  started.resolve()
  await Promise.all([...calls, ...streams])
  await drained(far)
})

test('one stream may collect a whole pool, and a slow one takes only its window', async () => {
  const handlers = {
    upload: async (items) => (await collect(items)).map((item) => item.release()).length,
    download: (block) => Array(50).fill(block),
    call() {},
  }
  const { client, near, far } = await spanPair(handlers, { farBytes: 4 * KiB, both: { streamWindowBytes: 2 * KiB } })
  const block = await near.alloc(KiB)
  expect(await client.upload(Array(4).fill(block))).toBe(4)
  const unread = client.download(block)
  await usedBytesReach(near.pool, 3 * KiB)
  await client.call(block)
  expect(near.pool.stats().usedBytes).toBe(3 * KiB)
  unread.cancel()
  block.release()
  await drained(near, far)
})
