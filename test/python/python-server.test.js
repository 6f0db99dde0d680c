// A Node.js client and a Python server.
import { isError, method, service, stream, struct, Tensor, tensor, value } from 'rdma-rpc'
import { expect, test } from 'vitest'
import { collect, dial, drain, failureOf, range } from '../support/index.js'
import { subject } from './contract.fixture.js'
import { expectQuietPython, FOREVER_MS, pythonPair, recorded } from './python.fixture.js'

expectQuietPython()

test('values arrive as the manual says, and come back', async () => {
  const { client } = await pythonPair()
  const types = [
    [undefined, 'NoneType'],
    [2 ** 53, 'int'],
    [2 ** 60, 'float'],
    [0.5, 'float'],
    [5n, 'int'],
    [new Date(), 'datetime'],
    [new Map(), 'dict'],
    [new Set(), 'set'],
    [Buffer.of(1), 'bytes'],
    [Uint8Array.of(1), 'uint8'],
    [Float32Array.of(1), 'float32'],
    [BigInt64Array.of(1n), 'int64'],
  ]
  expect(await client.types(types.map(([member]) => member))).toEqual(types.map(([, name]) => name))

  const numbers = [0, -0, -(2 ** 31) - 1, 2 ** 32, Date.now(), 0.1, Number.NaN, -(2n ** 70n)]
  const texts = ['é😀', '\ufeffa', '\ud800']
  const rich = { numbers, texts, at: new Date(-1), map: new Map([[1, new Set(['a'])]]), floats: Float64Array.of(1) }
  expect(await client.echo(rich)).toEqual(rich)
  expect([...(await client.reverse(Uint8Array.of(1, 2)))]).toEqual([2, 1])
})

test('tensors arrive as numpy arrays, and come back', async () => {
  const { client, connection } = await pythonPair()
  const large = new Tensor('int32', Int32Array.from(range(100_000)), [100, 1000])
  const half = new Tensor('float16', Uint16Array.of(0x3c00, 0xc000), [1, 2])
  const sent = [large, half, new Tensor('bool', [true], []), new Tensor('uint64', [], [0, 3])]
  expect(await client.types(sent)).toEqual(['int32', 'float16', 'bool', 'uint64'])
  expect(await client.echo(sent)).toEqual(sent)

  const row = new Tensor('float32', [1, 2], [2])
  expect(await client.echo(row)).toEqual(row.data)
  const fields = struct({ row: tensor({ type: 'float32', dims: [null] }), any: tensor() })
  const declared = connection.client(service('subject', { echo: method(fields, fields) }))
  expect(await declared.echo({ row, any: large })).toEqual({ row, any: large })
})

test("a handler reads and writes its caller's structs, which it has not declared", async () => {
  const { client } = await pythonPair()
  const point = { id: 7, key: 'é', big: 5n, raw: Uint8Array.of(1), at: Float32Array.of(1) }
  const order = {
    placedAt: new Date(5),
    state: 'open',
    customer: { name: 'Zoë 山😀', email: undefined },
    lines: range(300).map((sku) => ({ sku, price: 0.5 })),
    notes: { a: 'é' },
    payment: { case: 'card', value: { last4: '1234' } },
    pixels: Uint8ClampedArray.of(1),
    weights: Int16Array.of(-1),
    extra: new Map([[1, 2]]),
  }
  expect([await client.point(point), await client.orders([order, order])]).toEqual([point, [order, order]])
})

test('a declared struct adapts to a compatible one, and names the field of any other', async () => {
  const { client, connection } = await pythonPair()
  expect(await client.count({ count: 1, tag: 'a' })).toEqual({ count: 2, tag: undefined })
  expect((await failureOf(client.count({ count: 255 }))).data).toEqual({ count: 255, tag: undefined })
  expect((await failureOf(client.count({ count: 256 }))).message).toContain("value['count']: 256 does not fit u8")
  const text = struct({ count: 'string' })
  const refusal = await failureOf(
    connection.client(service('subject', { count: method(text, text) })).count({ count: '' }),
  )
  expect(refusal.message).toContain("value['count']: it is u8 in Python, but string for its peer")
})

test('errors keep their code and declared data, and nothing else', async () => {
  const { client, control, connection } = await pythonPair()
  const [plain, overdrawn, corrupt, secret] = await Promise.all(
    ['NOT_FOUND', 'overdrawn', 'corrupt', 'secret'].map((how) => failureOf(client.fail(how))),
  )
  expect(plain).toMatchObject({ code: 'NOT_FOUND', message: 'On purpose.' })
  expect(isError(overdrawn, subject.methods.fail, 'overdrawn') && overdrawn.data).toEqual({ balance: 3 })
  expect([corrupt.code, ...corrupt.data]).toEqual(['DATA_LOSS', 1, 2])
  expect([secret.code, secret.message.includes('secret')]).toEqual(['INTERNAL', false])
  expect((await failureOf(control.unsendable())).message).toContain("value['images'][0]: no tensor of complex128")
  expect((await failureOf(client.echo(new Set([{}])))).code).toBe('INVALID_ARGUMENT')

  const other = connection.client(
    service('subject', { missing: method(value(), value()), echo: method(value(), stream(value())) }),
  )
  expect((await failureOf(other.missing())).code).toBe('UNIMPLEMENTED')
  expect((await drain(other.echo(1))).error.code).toBe('FAILED_PRECONDITION')
})

test('credentials, metadata and deadlines reach the handler', async () => {
  const { python, client } = await pythonPair({}, { credentials: { token: 't' } })
  const metadata = { trace: 'abc', key: Buffer.of(0, 1) }
  const replies = []
  const seen = await client.context(undefined, { metadata, timeoutMs: 600_000, onMetadata: (it) => replies.push(it) })
  expect([seen, replies]).toEqual([{ hasDeadline: true, auth: 't' }, [metadata]])
  const refusal = await failureOf(dial(python.address, { credentials: { token: 'banned' } }))
  expect(refusal).toMatchObject({ code: 'PERMISSION_DENIED', message: expect.stringContaining('Not you.') })
})

test('a signal and a deadline cancel the handler', async () => {
  const { client } = await pythonPair()
  const controller = new AbortController()
  const cancelled = failureOf(client.sleep({ tag: 'a', ms: FOREVER_MS }, { signal: controller.signal }))
  await recorded(client, 'sleeping').toBe(1)
  controller.abort()
  const late = await failureOf(client.sleep({ tag: 'a', ms: FOREVER_MS }, { timeoutMs: 100 }))
  expect([(await cancelled).code, late.code]).toEqual(['CANCELLED', 'DEADLINE_EXCEEDED'])
  await recorded(client, 'cancelled').toBe((await client.record('a')).sleeping)
})

test('streams of every kind and one-way messages keep their order', async () => {
  const { client, control } = await pythonPair({ limits: { stream_window_bytes: 256 } })
  expect(await client.sum(range(30))).toBe(435)
  expect(await collect(client.double(range(30)))).toEqual(range(30).map((number) => 2 * number))
  expect(await collect(control.squares([1, 2, 3]))).toEqual([1, 4, 9])
  const { items, error } = await drain(client.produce({ tag: 'a', count: 2, size: 70_000, fails: true }))
  expect([items.map((item) => item[69_999]), error.code]).toEqual([[0, 1], 'ABORTED'])
  for (const note of range(30)) await client.note({ tag: 'a', note })
  await recorded(client, 'notes').toEqual(range(30))
})

test('a plain function holds a thread, and not the event loop that answers pings', async () => {
  const { client, control } = await pythonPair()
  let isSettled = false
  void failureOf(control.block(FOREVER_MS)).then(() => {
    isSettled = true
  })
  expect([await control.block(1), await client.echo(1), isSettled]).toEqual(['blocked', 1, false])
})

test("each of Python's limits fails one call or one client, and names itself", async () => {
  const limits = {
    max_message_bytes: 1000,
    max_depth: 3,
    max_calls_per_connection: 2,
    stream_window_bytes: 64,
    max_buffered_bytes: 64,
  }
  const { python, client } = await pythonPair({ limits, max_connections: 1 })
  void failureOf(client.stall((async function* () {})()))
  const failures = [
    await failureOf(client.echo('x'.repeat(1000))),
    await failureOf(client.echo([[[[]]]])),
    (await drain(client.produce({ tag: 'a', count: 1, size: 1001 }))).error,
    await failureOf(client.sum([1])),
    await failureOf(Promise.all([client.sleep({ tag: 'a', ms: FOREVER_MS }), client.echo(1)])),
    await failureOf(dial(python.address)),
  ]
  expect(failures.map(({ code, message }) => `${code} ${/max\w+/.exec(message)}`)).toEqual(
    [
      'maxMessageBytes',
      'maxDepth',
      'max_message_bytes',
      'max_buffered_bytes',
      'max_calls_per_connection',
      'max_connections',
    ].map((name) => `RESOURCE_EXHAUSTED ${name}`),
  )
})

test('a graceful close answers the open calls first', async () => {
  const { client, control, connection } = await pythonPair({}, { reconnect: false })
  const slept = client.sleep({ tag: 'a', ms: 200 })
  await control.close(600)
  expect(await slept).toBe('slept')
  await expect.poll(() => connection.peers().length).toBe(0)
})
