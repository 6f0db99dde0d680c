// Each subscriber has a connection of its own. `stream` has the server publish, and ends when all have every message.
import { connect, createServer, method, service, stream, topic, value } from 'rdma-rpc'
import { type Entry, entry, SUBSCRIBERS } from '../load/payloads.js'
import type { Contender, Session } from './contender.js'
import { freeAddress } from './host-port.js'
import { type Deliver, ITEM, STREAM } from './minimal-rpc.js'
import { msgpack } from './msgpack.js'
import { plainSocket } from './plain-socket.js'

const Market = service('market', {
  echo: method(value<Entry>(), value<Entry>()),
  watch: method(value(), stream(value<Entry>())),
  publish: method(value<number>(), value()),
})

/** The workload checks the messages of the first subscriber. */
async function subscribeAll(subscribe: () => Promise<Session>): Promise<Session> {
  const first = await subscribe()
  const sessions = [first, ...(await Promise.all(Array.from({ length: SUBSCRIBERS - 1 }, subscribe)))]
  return {
    echo: first.echo,
    async stream(count, onEntry) {
      await Promise.all(sessions.map((session) => session.stream?.(count, session === first ? onEntry : () => {})))
    },
    async close() {
      await Promise.all(sessions.map((session) => session.close()))
    },
  }
}

/** Calls `publish` once every subscriber has asked. */
function whenAllAsk(publish: (count: number) => Promise<void> | void): typeof publish {
  let asking = 0
  return (count) => (++asking % SUBSCRIBERS === 0 ? publish(count) : undefined)
}

export const ours = (): Contender => ({
  async serve(host) {
    const quotes = topic<Entry>()
    const publish = whenAllAsk(async (count) => {
      for (let index = 0; index < count; index++) while (!quotes.publish(entry(index))) await quotes.ready()
    })
    const watch = () => quotes.subscribe({ onLag: 'wait' })
    const server = createServer().add(Market, { echo: (received) => received, watch, publish })
    return { address: await server.listen(freeAddress('shm', host)) }
  },

  connect: (address) =>
    subscribeAll(async () => {
      const connection = await connect(address)
      const market = connection.client(Market)
      const batches = market.watch(undefined).batches()[Symbol.asyncIterator]()
      return {
        echo: market.echo,
        async stream(count, onEntry) {
          const published = market.publish(count)
          for (let left = count; left > 0; ) {
            const { value: batch } = await batches.next()
            for (const item of batch) onEntry(item)
            left -= batch.length
          }
          await published
        },
        async close() {
          await batches.return?.()
          await connection.close()
        },
      }
    }),
})

export function byHand(): Contender {
  let subscribers: [Deliver, id: number][] = []
  const publish = whenAllAsk((count) => {
    for (let index = 0; index < count; index++) {
      const packed = msgpack.pack(entry(index))
      for (const [send, id] of subscribers) send(id, ITEM, packed)
    }
    for (const [send, id] of subscribers) send(id, STREAM, count)
    subscribers = []
  })
  const socket = plainSocket('unix', {
    codec: {
      pack: (sent) => (sent instanceof Uint8Array ? sent : msgpack.pack(sent)),
      unpack: (bytes) => msgpack.unpack(bytes),
    },
    respond: (send) => (id, method, body) => {
      if (method !== STREAM) return send(id, method, body)
      subscribers.push([send, id])
      publish(body as number)
    },
  })
  return { serve: socket.serve, connect: (address) => subscribeAll(() => socket.connect(address)) }
}
