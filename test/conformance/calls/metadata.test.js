import { RpcError } from 'rdma-rpc'
import { describe, expect, test } from 'vitest'
import { collect, deferred, failureOf, localPair } from '../../support/index.js'
import { answeredKinds, everyKind, handlersOf, invoke, kinds } from './kinds.fixture.js'

const metadata = { text: 'grüße', 'Any Key': '', binary: Uint8Array.of(0, 255) }

describe.each(everyKind)('the metadata of a %s call', (kind) => {
  test('reaches its handler', async () => {
    const seen = deferred()
    const { client } = await localPair(
      kinds,
      handlersOf((call) => seen.resolve(call.metadata)),
    )
    await invoke(client, kind, { metadata })
    expect(await seen.promise).toEqual(metadata)
  })

  test('is refused if it holds other values, or too much', async () => {
    const { client } = await localPair(
      kinds,
      handlersOf(() => {}),
      { server: { maxMetadataBytes: 1024 } },
    )
    await expect(invoke(client, kind, { metadata: { count: 1 } })).rejects.toThrow(/strings or Uint8Arrays.*"count"/)
    await expect(invoke(client, kind, { metadata: { text: 'x'.repeat(1024) } })).rejects.toThrow(/maxMetadataBytes/)
    await invoke(client, kind, { metadata: { text: 'x'.repeat(900) } })
  })
})

describe.each(answeredKinds)('the reply metadata of a %s call', (kind) => {
  async function repliesOf(body) {
    const { client } = await localPair(kinds, handlersOf(body))
    const replies = []
    const outcome = await invoke(client, kind, { onMetadata: (reply) => replies.push(reply) }).catch((error) => error)
    return { replies, outcome }
  }

  test('arrives with a result', async () => {
    const { replies } = await repliesOf((call) => void Object.assign(call.replyMetadata, metadata))
    expect(replies).toEqual([metadata])
  })

  test('arrives with an error', async () => {
    const { replies, outcome } = await repliesOf((call) => {
      call.replyMetadata.retryAfter = '5'
      throw new RpcError('UNAVAILABLE', 'Busy.')
    })
    expect([replies, outcome.code]).toEqual([[{ retryAfter: '5' }], 'UNAVAILABLE'])
  })

  test('is empty if the handler sets none', async () => {
    expect((await repliesOf(() => {})).replies).toEqual([{}])
  })

  test('fails the call if it cannot travel', async () => {
    const { outcome } = await repliesOf((call) => {
      call.replyMetadata.count = 1
    })
    expect(outcome).toMatchObject({ code: 'INTERNAL', message: expect.stringContaining('"count"') })
  })
})

test('a stream has its reply metadata before the first item, and again at its end if there is more', async () => {
  const { client } = await localPair(kinds, {
    ...handlersOf(() => {}),
    *serverStream(_, { replyMetadata }) {
      replyMetadata.head = 'a'
      yield 1
      replyMetadata.tail = 'b'
    },
  })
  const replies = []
  for await (const _ of client.serverStream(0, { onMetadata: (reply) => replies.push(reply) })) {
    expect(replies[0]).toEqual({ head: 'a' })
  }
  expect(replies).toEqual([{ head: 'a' }, { head: 'a', tail: 'b' }])
})

test('a caller that does not ask for reply metadata is not disturbed by it', async () => {
  const { client } = await localPair(
    kinds,
    handlersOf((call) => Object.assign(call.replyMetadata, { a: 'b' })),
  )
  expect(await client.unary()).toEqual({ a: 'b' })
  expect(await collect(client.serverStream())).toEqual([{ a: 'b' }])
})

test.each(['throws', 'rejects'])('an onMetadata listener that %s is logged, and the call goes on', async (how) => {
  const { client, connection } = await localPair(
    kinds,
    handlersOf(() => 'result'),
  )
  const onMetadata = () => {
    const error = new Error('A careless listener.')
    if (how === 'throws') throw error
    return Promise.reject(error)
  }
  expect(await client.unary(0, { onMetadata })).toBe('result')
  expect(connection.logs).toMatchObject([{ method: 'kinds/unary', error: 'A careless listener.' }])
})

test('a key named __proto__ stays a key, and no error shows a value', async () => {
  const { client } = await localPair(
    kinds,
    handlersOf((call) => Object.entries(call.metadata)),
  )
  expect(await client.unary(0, { metadata: JSON.parse('{"__proto__":"x"}') })).toEqual([['__proto__', 'x']])
  expect((await failureOf(client.unary(0, { metadata: { token: ['secret'] } }))).message).not.toContain('secret')
})
