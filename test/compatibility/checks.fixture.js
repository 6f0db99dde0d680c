// What a client expects of the server in server.fixture.js. It runs outside vitest too, so it uses node:assert.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { connect, createPool, isError, method, service, value } from 'rdma-rpc'
import { endpointOptions, scaled } from '../support/link.js'
import { collect, drain, failureOf, pattern, range, sameBytes } from '../support/observe.js'
import { BLOCK_BYTES, callback, LONG_MS, mixed, TOKEN } from './contract.fixture.js'

const badge = Uint8Array.of(1, 2, 3)
const dial = (address, token = TOKEN) =>
  connect(address, endpointOptions({ credentials: { token, badge }, reconnect: false, timeoutMs: LONG_MS }, []))

/** Runs the check of that name on a connection of its own. */
export async function runCheck(name, address) {
  const connection = await dial(address)
  try {
    await checks[name](connection.client(mixed), connection, address)
  } finally {
    await connection.close({ graceMs: 0 })
  }
}

export const checks = {
  async 'every encoding'(client) {
    const values = [
      undefined,
      'naïve 🙂',
      { id: 7, score: -0.5, tags: ['a', null, true], 200: { nested: {} } },
      { wide: 2n ** 63n, when: new Date(1e12), byKey: new Map([[1, 'one']]), members: new Set(['x']) },
      { floats: Float32Array.of(1.5, 2), longs: BigInt64Array.of(-1n), raw: pattern(300) },
      range(40).map((id) => ({ id, name: `row ${id}` })),
    ]
    for (const sent of values) assert.deepEqual(await client.value(sent), sent)
    const numbers = { flag: true, small: -8, count: 2 ** 32 - 1, wide: -(2n ** 63n), ratio: 0.1 }
    const row = { ...numbers, name: 'naïve', blob: pattern(5), samples: Float32Array.of(1, 2, 3) }
    assert.deepEqual(await client.struct(row), row)
    assert.ok(sameBytes(await client.bytes(pattern(100)), pattern(100)))
    assert.deepEqual(await client.custom({ list: [1] }), { list: [1] })
  },

  async 'large values among many small calls'(client) {
    const large = { blob: pattern(scaled(3_000_000)), text: 'é'.repeat(70_000) }
    const calls = [client.value(large), client.bytes(large.blob), ...range(200).map((id) => client.value(id))]
    const [echoed, blob, ...ids] = await Promise.all(calls)
    assert.ok(sameBytes(echoed.blob, large.blob) && sameBytes(blob, large.blob) && echoed.text === large.text)
    assert.deepEqual(ids, range(200))
  },

  async 'metadata in both directions, and the time left'(client) {
    const metadata = { tenant: 'café', trace: Uint8Array.of(9, 0, 9), empty: '' }
    const reply = {}
    const onMetadata = (received) => Object.assign(reply, received)
    const seen = await client.inspect(undefined, { metadata, onMetadata, timeoutMs: LONG_MS })
    assert.deepEqual(seen.metadata, metadata)
    assert.deepEqual(reply, { region: 'zürich', digest: Uint8Array.of(0, 255) })
    assert.ok(seen.remainingMs > LONG_MS / 2 && seen.remainingMs <= LONG_MS + 1, `${seen.remainingMs} ms were left`)
    assert.deepEqual(await client.inspect(), { metadata: {}, remainingMs: Infinity, auth: { badge } })
  },

  async 'deadlines and cancellation'(client) {
    await assert.rejects(client.hang('late', { timeoutMs: 30 }), { code: 'DEADLINE_EXCEEDED' })

    const controller = new AbortController()
    const cancelled = failureOf(client.hang('call', { signal: controller.signal }))
    await client.noted('call started')
    controller.abort()
    assert.equal((await cancelled).code, 'CANCELLED')
    assert.equal(await client.noted('call ended'), 'CANCELLED')

    for await (const _ of client.hangStreaming('stream')) break
    assert.equal(await client.noted('stream ended'), 'CANCELLED')
  },

  async 'declared and other errors'(client, connection) {
    let how
    const missing = await failureOf(client.fail('missing', { onMetadata: (reply) => (how = reply.how) }))
    assert.ok(isError(missing, mixed.methods.fail, 'missing'))
    assert.deepEqual([missing.code, missing.data, how], ['NOT_FOUND', { key: 'ключ' }, 'missing'])
    await assert.rejects(client.fail('busy'), { code: 'FAILED_PRECONDITION', reason: 'busy', data: { retryMs: 5 } })
    await assert.rejects(client.fail('coded'), { code: 'ABORTED', message: /Try again/ })
    await assert.rejects(client.fail('bug'), ({ code, message }) => code === 'INTERNAL' && !message.includes('secret'))
    await assert.rejects(client.validated(1.5), { code: 'INVALID_ARGUMENT' })

    const other = connection.client(service('mixed', { absent: method(value(), value()), bytes: mixed.methods.value }))
    await assert.rejects(other.absent(), { code: 'UNIMPLEMENTED' })
    await assert.rejects(other.bytes(), { code: 'FAILED_PRECONDITION' })
  },

  async 'one-way messages, past their window'(client) {
    const text = 'x'.repeat(20_000)
    for (const key of range(20)) await client.note({ key, text }, { metadata: { number: String(key) } })
    assert.deepEqual(await client.noted(19), { text, metadata: { number: '19' } })
  },

  async 'streams, past their windows'(client) {
    let total
    const to = scaled(5000)
    const counting = client.count({ to }, { streamWindowBytes: 1024, onMetadata: (reply) => (total = reply.total) })
    assert.deepEqual(await collect(counting), range(to))
    assert.equal(total, String(to))
    const broken = await drain(client.count({ to: 3, thenFail: true }))
    assert.deepEqual([broken.items, broken.error.code], [[0, 1, 2], 'DATA_LOSS'])
    assert.equal(await client.sum(range(101)), 5050)

    const chunks = range(6).map((seed) => pattern(100_000, seed))
    assert.ok(sameBytes(Buffer.concat(await collect(client.relay(chunks))), Buffer.concat(chunks)))
  },

  async 'channels, and calls from the server'(client, connection) {
    const chat = await client.chat()
    await chat.send('one')
    assert.ok(chat.trySend('two'))
    await chat.end()
    assert.deepEqual(await collect(chat), ['re: one', 're: two', 'bye'])

    connection.add(callback, { double: (number) => 2 * number })
    assert.equal(await client.callBack(21), 42)
  },

  async 'exposed memory, and grants of each end with read, write, atomics and revoke'(client, connection) {
    const pool = await createPool({ bytes: 2 * BLOCK_BYTES })
    const [one, other] = [await pool.alloc(BLOCK_BYTES), await pool.alloc(BLOCK_BYTES)]
    const holds = (block, seed) => sameBytes(block.view(Uint8Array), pattern(BLOCK_BYTES, seed))
    await connection.read(connection.region('table', 'r'), one)
    assert.ok(holds(one, 1))

    const { region } = await client.lend()
    await connection.read(region, other)
    assert.ok(holds(other, 2))
    await connection.write(region, one)
    const first = await connection.fetchAdd(region, 0, 1n)
    assert.equal(await connection.compareSwap(region, 0, first + 1n, first), first + 1n)
    assert.ok(sameBytes(await client.takeBack(), pattern(BLOCK_BYTES, 1)))
    await assert.rejects(connection.read(region, other), { code: 'FAILED_PRECONDITION' })

    const [from, to] = [await connection.grant(one, 'r'), await connection.grant(other, 'w')]
    await client.copy({ from, to })
    await Promise.all([from.revoke(), to.revoke()])
    assert.ok(holds(other, 1))
    one.release()
    other.release()
    await pool.close()
  },

  async authentication(_client, _connection, address) {
    await assert.rejects(dial(address, 'guess'), { code: 'UNAUTHENTICATED' })
    await assert.rejects(dial(address, 'banned'), { code: 'PERMISSION_DENIED', message: /This user is banned/ })
  },

  async reflection(_client, connection) {
    const reflection = service('rdma-rpc.reflection', { list: method(value(), value()) })
    const [{ name, methods }] = await connection.client(reflection).list()
    const described = Object.fromEntries(methods.map((each) => [each.name, each]))
    assert.deepEqual([name, Object.keys(described)], ['mixed', Object.keys(mixed.methods)])
    assert.deepEqual([described.value.idempotent, described.value.input.encoding], [true, 'msgpack'])
    assert.deepEqual(described.fail.errors[0].data.fields, [{ name: 'key', type: 'string' }])
    assert.equal(described.note.shape, 'oneway')
  },

  async 'a graceful close by the client'(client, connection) {
    const chat = await client.chat()
    const closing = connection.close({ graceMs: LONG_MS })
    await finishChat(chat)
    await closing
  },

  async 'a graceful close by the server'(first) {
    const connection = await dial(await first.startServer())
    const client = connection.client(mixed)
    const chat = await client.chat()
    await client.closeServer()
    while (connection.peers().length > 0) await sleep(5)
    await assert.rejects(client.value(), { code: 'UNAVAILABLE' })
    await finishChat(chat)
    await connection.close()
  },
}

async function finishChat(chat) {
  await chat.send('still there?')
  await chat.end()
  assert.deepEqual(await collect(chat), ['re: still there?', 'bye'])
}
