// The two programs whose traffic conversation.txt records. Each step awaits its answer, so the order is fixed.
import {
  bytes,
  channel,
  connect,
  createServer,
  isError,
  method,
  oneway,
  service,
  stream,
  struct,
  value,
} from 'rdma-rpc'
import { collect, failureOf } from '../support/observe.js'

const point = struct({ id: 'u32', name: 'string', weights: 'f32[]' })

const recorded = service('recorded', {
  echo: method(value(), value()),
  move: method(point, point),
  fail: method(bytes(), value(), { errors: { missing: value() } }),
  count: method(value(), stream(value())),
  sum: method(stream(value()), value()),
  chat: channel(value(), value()),
  note: oneway(value()),
})

const options = { streamWindowBytes: 128, keepalive: false }

export function serve(span) {
  return createServer({ ...options, expose: { table: { span, access: 'r' } } }).add(recorded, {
    echo(input, call) {
      if (call.metadata.trace !== undefined) call.replyMetadata.seen = call.metadata.trace
      return input
    },
    move: (input) => ({ ...input, id: input.id + 1 }),
    fail(key, call) {
      throw call.error('missing', key.length, 'NOT_FOUND')
    },
    count: (limit) => Array.from({ length: limit }, (_, index) => index),
    sum: async (items) => (await collect(items))[0] + 1,
    async chat(messages) {
      for await (const message of messages) await messages.send(message)
    },
    note() {},
  })
}

export const richValue = {
  map: new Map([[1n, new Set(['a'])]]),
  date: new Date(86_400_000),
  floats: Float32Array.of(0.5, -0),
  buffer: Buffer.of(1, 2),
  nothing: undefined,
}

/** Resolves to everything that the client learns. */
export async function converse(address, span) {
  const connection = await connect(address, { ...options, credentials: { token: 'secret' }, reconnect: false })
  const client = connection.client(recorded)
  const seen = { table: connection.region('table', 'r').byteLength }
  seen.plain = await client.echo({ id: 12345, key: 'user:1234567', score: 0.5 })
  seen.rich = await client.echo(richValue)
  await client.echo(null, { metadata: { trace: 'abc' }, onMetadata: (reply) => Object.assign(seen, { reply }) })
  seen.point = await client.move({ id: 7, name: 'é', weights: Float32Array.of(1) })
  const error = await failureOf(client.fail(Uint8Array.of(1, 2, 3)))
  seen.error = isError(error, recorded.methods.fail, 'missing') && [error.code, error.data]
  seen.items = await collect(client.count(1))
  seen.sum = await client.sum([41])

  const chat = await client.chat()
  const replies = chat[Symbol.asyncIterator]()
  await chat.send('hi')
  seen.chat = (await replies.next()).value
  await chat.end()
  await replies.next()

  await client.note('x'.repeat(40))
  const grant = await connection.grant(span, 'rw')
  seen.region = (await client.echo(grant.subspan(8, 16))).byteLength
  await grant.revoke()
  await connection.close()
  return seen
}
