import { bytes, channel, method, oneway, RpcError, service, stream, struct, value } from 'rdma-rpc'
import { collect, deferred, drain, range } from '../../support/observe.js'

const tick = struct({ index: 'u32' })

export const feed = service('feed', {
  ping: method(value(), value()),
  list: method(value(), stream(value())),
  ticks: method(value(), stream(tick)),
  failAfter: method(value(), stream(value())),
  gather: method(stream(value()), value()),
  first: method(stream(value()), value()),
  echo: method(stream(value()), stream(value())),
  chat: channel(value(), value()),
  note: oneway(value()),
  askBack: method(value(), value()),
  endless: method(value(), stream(bytes())),
  ignore: method(stream(bytes()), value()),
  slowNote: oneway(bytes()),
})

export default function setUp(createServer) {
  const notes = []
  const inputs = []
  const counts = { produced: 0, slowNotes: 0 }
  const resumed = deferred()
  createServer().add(feed, {
    ping: (input) => input,
    list: (items) => items,
    ticks: (count) => range(count).map((index) => ({ index })),
    async *failAfter(count) {
      yield* range(count)
      throw new RpcError('DATA_LOSS', 'The disk is gone.')
    },
    async gather(input) {
      const { items, error } = await drain(input)
      inputs.push({ items, code: error?.code })
      return items
    },
    async first(input) {
      for await (const item of input) return item
    },
    echo: (input) => input,
    async chat(messages) {
      await messages.send('welcome')
      for await (const message of messages) await messages.send(message)
      await messages.send('goodbye')
    },
    note: (message) => void notes.push(message),
    async askBack(input, { peer }) {
      const client = peer.client(feed)
      await client.note(input)
      const chat = await client.chat()
      await chat.send(input)
      await chat.end()
      const answers = [
        client.ping(input),
        collect(client.list([input])),
        client.gather([input]),
        collect(client.echo([input])),
      ]
      return Promise.all([...answers, collect(chat)])
    },
    *endless(length) {
      for (;;) {
        counts.produced++
        yield new Uint8Array(length)
      }
    },
    ignore: () => resumed.promise,
    slowNote() {
      counts.slowNotes++
      return resumed.promise
    },
  })
  return { notes: () => notes, inputs: () => inputs, counts: () => counts, resume: () => resumed.resolve() }
}
