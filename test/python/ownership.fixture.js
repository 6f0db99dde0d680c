// Every sender here has one array, which it fills anew for each message. ownership.py is the same in Python.
import { bytes, channel, method, oneway, service, stream, struct, Tensor, tensor, topic, value } from 'rdma-rpc'
import { collect, failureOf, sameBytes } from '../support/index.js'

const Fields = struct({ raw: 'bytes', image: tensor() })

export const ownership = service('ownership', {
  take: method(value(), value()),
  takeBytes: method(bytes(), value()),
  takeFields: method(Fields, value()),
  upload: method(stream(value()), value()),
  note: oneway(value()),
  notes: method(value(), value()),
  make: method(value(), value()),
  fail: method(value(), value(), { errors: { refused: value() } }),
  produce: method(value(), stream(value())),
})

/** The kinds of method that only Node.js has. */
export const nodeOnly = service('nodeOnly', {
  chat: channel(value(), value()),
  watch: method(value(), stream(value())),
})

export const fills = [1, 2, 3]

/** The byte that a received array is filled with, or what is wrong with the array. */
function fillOf(array) {
  if (array.buffer.byteLength !== array.byteLength) return 'shares its buffer'
  return sameBytes(array, Buffer.alloc(array.length, array[0])) ? array[0] : 'mixed'
}

/** A pair holds its array twice, beside text that a shared buffer would show. */
const pairOf = (array) => ({ first: array, text: 'secret', second: array })
const fillOfPair = ({ first, second }) => (fillOf(first) === fillOf(second) ? fillOf(first) : 'differ')

export function createHandlers() {
  let scratch = new Uint8Array()
  const refill = (size, fill) => {
    if (scratch.length !== size) scratch = new Uint8Array(size)
    return pairOf(scratch.fill(fill))
  }
  const notes = []
  return {
    take: fillOfPair,
    takeBytes: fillOf,
    takeFields: ({ raw, image }) => fillOfPair({ first: raw, second: image.data }),
    upload: async (pairs) => (await collect(pairs)).map(fillOfPair),
    note: (pair) => void notes.push(fillOfPair(pair)),
    notes: () => (notes.length === fills.length ? notes.splice(0) : null),
    make: ({ size, fill }) => refill(size, fill),
    fail({ size, fill }, call) {
      throw call.error('refused', refill(size, fill))
    },
    *produce(size) {
      for (const fill of fills) yield refill(size, fill)
    },
    async chat(pairs) {
      for await (const pair of pairs) pairs.send(refill(pair.first.length, fillOfPair(pair)))
    },
    watch(size) {
      const pairs = topic()
      const subscription = pairs.subscribe({ onLag: 'disconnect' })
      setImmediate(() => {
        for (const fill of fills) pairs.publish(refill(size, fill))
        pairs.close()
      })
      return subscription
    },
  }
}

/** Makes three calls of each kind at once, and returns the fills that their receivers saw. */
export async function exchange(connection, size) {
  const client = connection.client(ownership)
  const scratch = new Uint8Array(size)
  const each = (send) => Promise.all(fills.map((fill) => send(scratch.fill(fill), fill)))
  function* pairs() {
    for (const fill of fills) yield pairOf(scratch.fill(fill))
  }
  await each((array) => client.note(pairOf(array)))
  let notes = null
  for (let tries = 0; notes === null && tries < 10_000; tries++) notes = await client.notes()
  return {
    note: notes,
    take: await each((array) => client.take(pairOf(array))),
    takeBytes: await each((array) => client.takeBytes(array)),
    takeFields: await each((raw) => client.takeFields({ raw, image: new Tensor('uint8', raw, [1, size]) })),
    upload: await client.upload(pairs()),
    make: (await each((_, fill) => client.make({ size, fill }))).map(fillOfPair),
    fail: (await each((_, fill) => failureOf(client.fail({ size, fill })))).map(({ data }) => fillOfPair(data)),
    produce: (await collect(client.produce(size))).map(fillOfPair),
  }
}

export async function exchangeNodeOnly(connection, size) {
  const client = connection.client(nodeOnly)
  const scratch = new Uint8Array(size)
  const chat = await client.chat()
  for (const fill of fills) chat.send(pairOf(scratch.fill(fill)))
  const [answers] = await Promise.all([collect(chat), chat.end()])
  return { chat: answers.map(fillOfPair), watch: (await collect(client.watch(size))).map(fillOfPair) }
}
