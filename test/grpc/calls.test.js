import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { batched, RpcError } from 'rdma-rpc'
import { describe, expect, onTestFinished, test } from 'vitest'
import { stall } from '../conformance/endpoints/endpoints.fixture.js'
import { collect, deferred, drain, failureOf, range } from '../support/index.js'
import { grpcClient, named, serveShop } from './grpc.fixture.js'

const countsOf = (items) => items.map(({ count }) => Number(count))
const aborted = ({ signal }) => once(signal, 'abort').then(() => signal.reason.code)
const big = 'x'.repeat(100_000)
const idle = { activeCalls: 0, memoryBytes: 0 }

test('all four kinds of call pass through middleware and the counters', async () => {
  const seen = []
  const use = [(call, next) => next().finally(() => seen.push(call.method))]
  const { server, client } = await serveShop({ server: { use } })
  expect(await client.getItem({ name: big, count: 2n ** 60n })).toMatchObject({ name: big, count: 2n ** 60n })
  expect(countsOf(await collect(client.watch({ count: 3n })))).toEqual([1, 2, 3])
  const sum = client.sum()
  for (const count of range(100)) sum.call.write({ name: big, count: BigInt(count) })
  sum.call.end()
  expect((await sum).count).toBe(4950n)
  const trade = client.trade()
  trade.write({ count: 7n })
  expect((await once(trade, 'data'))[0].count).toBe(7n)
  await once(trade.end(), 'end')
  expect(seen).toEqual(['getItem', 'watch', 'sum', 'trade'].map((name) => `shop.Store/${name}`))
  await expect.poll(() => server.stats()).toMatchObject({ connections: 1, calls: 4, failedCalls: 0, ...idle })
  expect(server.stats().bytesReceived).toBeGreaterThan(100 * big.length)
})

test('calls share batches', async () => {
  const sizes = []
  const run = (items) => sizes.push(items.length) && items
  const { client } = await serveShop({ handlers: { getItem: batched(run, { maxSize: 4, maxWaitMs: 30_000 }) } })
  const items = await Promise.all(range(4).map((count) => client.getItem({ count: BigInt(count) })))
  expect([countsOf(items), sizes]).toEqual([range(4), [4]])
})

test('an item is sent as it was when yielded', async () => {
  function* watch() {
    const item = { count: 0n }
    for (; item.count < 3n; item.count++) yield item
  }
  expect(countsOf(await collect((await serveShop({ handlers: { watch } })).client.watch({})))).toEqual([0, 1, 2])
})

describe('an error', () => {
  test('keeps its code and message', async () => {
    const { client } = await serveShop()
    const refusal = { code: 'NOT_FOUND', details: 'No such item: 100% gone, café.' }
    expect(await failureOf(client.getItem({ name: 'missing' }))).toMatchObject(refusal)
  })

  test('that is no RpcError is logged, and follows the items before it as a bare INTERNAL', async () => {
    function* watch() {
      yield { count: 1n }
      throw new Error('s3cret')
    }
    const { server, client } = await serveShop({ handlers: { watch } })
    const counts = []
    const [error] = await once(
      client.watch({}).on('data', ({ count }) => counts.push(count)),
      'error',
    )
    expect([counts, named(error).code, error.message.includes('s3cret')]).toEqual([[1n], 'INTERNAL', false])
    expect(server.logs).toMatchObject([{ error: 's3cret' }])
  })

  test('of any length reaches the client', async () => {
    const getItem = () => Promise.reject(new RpcError('ABORTED', `\ud800${'茶'.repeat(20_000)}`))
    const { client } = await serveShop({ handlers: { getItem } })
    expect(await failureOf(client.getItem({}))).toMatchObject({
      code: 'ABORTED',
      details: expect.stringMatching(/茶…$/),
    })
  })

  test.each([
    ['grant', ({ peer }) => peer.grant()],
    ['client', ({ peer }) => peer.client()],
  ])('says that gRPC cannot carry peer.%s', async (name, use) => {
    const { client } = await serveShop({ handlers: { getItem: (_, call) => use(call) } })
    const refusal = { code: 'UNIMPLEMENTED', details: expect.stringContaining(`peer.${name}()`) }
    expect(await failureOf(client.getItem({}))).toMatchObject(refusal)
  })

  test('answers an unknown method and a malformed message', async () => {
    const { client } = await serveShop()
    expect((await failureOf(client.unary('/shop.Store/Nope', Buffer.of()))).code).toBe('UNIMPLEMENTED')
    expect((await failureOf(client.unary('/shop.Store/GetItem', Buffer.of(10, 200)))).code).toBe('INTERNAL')
  })
})

describe('metadata', () => {
  const echoing = (item, { metadata, replyMetadata }) => {
    Object.assign(replyMetadata, { Tenant: metadata.tenant, key: metadata['key-bin'] })
    if (item.name === 'fail') throw new RpcError('ABORTED', 'No.')
    return { name: Object.keys(metadata).sort().join() }
  }
  const sent = { tenant: 'a', 'key-bin': Buffer.of(0, 255) }

  test('travels both ways, in the headers or with an error', async () => {
    const { client } = await serveShop({ handlers: { getItem: echoing } })
    const getting = client.getItem({}, sent)
    expect((await once(getting.call, 'metadata'))[0].getMap()).toMatchObject(sent)
    expect((await getting).name).toBe('key-bin,tenant,user-agent')
    expect((await failureOf(client.getItem({ name: 'fail' }, sent))).metadata.getMap()).toMatchObject(sent)
  })

  test('that follows an item comes in the trailers', async () => {
    function* watch(_, { replyMetadata }) {
      yield {}
      replyMetadata.rows = '1'
    }
    const { client } = await serveShop({ handlers: { watch } })
    expect((await once(client.watch({}).resume(), 'status'))[0].metadata.get('rows')).toEqual(['1'])
  })

  test.each([{ 'grpc-status': '0' }, { 'a b': 'c' }, { note: 'one\r\ntwo' }])('%j fails its call', async (reply) => {
    const getItem = (item, call) => Object.assign(call.replyMetadata, reply) && item
    const { client } = await serveShop({ handlers: { getItem } })
    const refusal = { code: 'INTERNAL', details: expect.stringContaining(Object.keys(reply)[0]) }
    expect(await failureOf(client.getItem({}))).toMatchObject(refusal)
  })
})

describe("a handler's signal fires", () => {
  async function setUp(options) {
    const started = deferred()
    const wait = (_, call) => {
      const ending = aborted(call)
      started.resolve({ remainingMs: call.remainingMs, ending })
      return ending.then(() => ({}))
    }
    return { started: started.promise, ...(await serveShop({ handlers: { getItem: wait }, ...options })) }
  }

  test('at the deadline', async () => {
    const { client, started } = await setUp()
    const failing = failureOf(client.getItem({}, {}, { deadline: Date.now() + 1000 }))
    const { remainingMs, ending } = await started
    expect([remainingMs <= 1000, (await failing).code, await ending]).toEqual([
      true,
      'DEADLINE_EXCEEDED',
      'DEADLINE_EXCEEDED',
    ])
  })

  test('when the client cancels', async () => {
    const { server, client, started } = await setUp()
    const getting = client.getItem({})
    const failing = failureOf(getting)
    const { ending } = await started
    getting.call.cancel()
    expect([await ending, (await failing).code]).toEqual(['CANCELLED', 'CANCELLED'])
    await expect.poll(() => server.stats()).toMatchObject(idle)
  })

  test('when keepalive finds the client silent', async () => {
    const { address, started } = await setUp({ server: { keepalive: { intervalMs: 20, timeoutMs: 400 } } })
    const upstream = connect(Number(address.split(':')[1]), '127.0.0.1').on('error', () => {})
    const proxy = createServer((socket) =>
      socket
        .on('error', () => {})
        .pipe(upstream)
        .pipe(socket),
    )
    onTestFinished(() => void proxy.close())
    await once(proxy.listen(0, '127.0.0.1'), 'listening')
    failureOf(grpcClient(`127.0.0.1:${proxy.address().port}`).getItem({}))
    const { ending } = await started
    upstream.unpipe()
    expect(await ending).toBe('CANCELLED')
    upstream.destroy()
  })

  test("when a close's grace is over, and the client gets UNAVAILABLE", async () => {
    const { server, client, started } = await setUp()
    const failing = failureOf(client.getItem({}))
    const { ending } = await started
    await server.close({ graceMs: 20 })
    expect([await ending, (await failing).code, server.stats().connections]).toEqual(['CANCELLED', 'UNAVAILABLE', 0])
    expect((await failing).details).toBe('The server is shutting down.')
  })
})

test('a cancelled upload does not look complete', async () => {
  const [first, outcome] = [deferred(), deferred()]
  const sum = async (items) => {
    first.resolve()
    outcome.resolve(await drain(items))
    return {}
  }
  const summing = (await serveShop({ handlers: { sum } })).client.sum()
  failureOf(summing)
  summing.call.write({})
  await first.promise
  summing.call.cancel()
  expect((await outcome.promise).error?.code).toBe('CANCELLED')
})

test('a close lets running calls finish, and frees the port', async () => {
  const [started, release] = [deferred(), deferred()]
  const getItem = () => started.resolve() ?? release.promise
  const { server, address, client } = await serveShop({ handlers: { getItem } })
  const getting = client.getItem({})
  await started.promise
  const closing = server.close({ graceMs: Infinity })
  expect((await failureOf(grpcClient(address).getItem({}))).code).toBe('UNAVAILABLE')
  release.resolve({ name: big })
  expect((await getting).name).toBe(big)
  await closing
})

describe('back-pressure', () => {
  test('stops a source while the client does not read, and closes it on a cancel', async () => {
    const closed = deferred()
    let pulled = 0
    function* watch() {
      try {
        for (; pulled < 1000; pulled++) yield { name: big }
      } finally {
        closed.resolve()
      }
    }
    const { server, client } = await serveShop({ handlers: { watch } })
    const watching = client.watch({}).on('error', () => {})
    await once(watching, 'readable')
    await sleep(200)
    watching.cancel()
    await closed.promise
    expect(pulled).toBeLessThan(50)
    await expect.poll(() => server.stats()).toMatchObject(idle)
  })

  test('stops a client while the handler does not read, until it answers', async () => {
    const release = deferred()
    const { server, client } = await serveShop({ handlers: { sum: () => release.promise } })
    const summing = client.sum()
    for (const _ of range(100)) summing.call.write({ name: big })
    await expect.poll(() => server.stats().memoryBytes).toBeGreaterThan(2 * big.length)
    await sleep(200)
    expect(server.stats().bytesReceived).toBeLessThan(20 * big.length)
    release.resolve({ count: 1n })
    expect((await summing).count).toBe(1n)
    await expect.poll(() => server.stats()).toMatchObject(idle)
  })
})

describe('past a limit', () => {
  const refusal = (option) => ({ code: 'RESOURCE_EXHAUSTED', details: expect.stringContaining(option) })

  test.each([
    ['maxMessageBytes', 1000, [{ name: big }]],
    ['maxMessageBytes', 1000, [{ name: big }], { 'grpc.default_compression_algorithm': 2 }],
    ['maxMetadataBytes', 200, [{}, { note: 'x'.repeat(300) }]],
  ])('of %s, that call alone is refused', async (option, limit, args, client) => {
    const shop = await serveShop({ server: { [option]: limit }, client })
    expect(await failureOf(shop.client.getItem(...args))).toMatchObject(refusal(String(limit)))
    expect((await shop.client.getItem({ name: 'tea' })).name).toBe('tea')
  })

  test.each([
    ['maxCallsPerConnection', 1],
    ['maxMemoryBytes', 50_000],
  ])('of %s, further calls are refused', async (option, limit) => {
    const { server, client } = await serveShop({
      server: { [option]: limit },
      handlers: { getItem: () => deferred().promise },
    })
    failureOf(client.getItem({ name: big }))
    await expect.poll(() => server.stats().activeCalls).toBe(1)
    expect(await failureOf(client.getItem({}))).toMatchObject(refusal(option))
  })

  test('of its capacity, a server sheds calls', async () => {
    const getItem = (item) => stall(20) ?? item
    const { server, client } = await serveShop({ handlers: { getItem } })
    const burst = () =>
      range(60).map(() => client.getItem({}, {}, { deadline: Date.now() + 400 }).catch(({ code }) => code))
    await expect.poll(() => Promise.all(burst())).toContain('RESOURCE_EXHAUSTED')
    expect(server.stats().shedCalls).toBeGreaterThan(0)
  })

  test('of maxConnections, a client is turned away', async () => {
    const { address, client } = await serveShop({ server: { maxConnections: 1 } })
    await client.getItem({})
    expect((await failureOf(grpcClient(address).getItem({}))).code).toBe('UNAVAILABLE')
  })
})
