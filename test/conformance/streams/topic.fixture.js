import { method, service, stream, topic, value } from 'rdma-rpc'

export const streamWindowBytes = 1024

let encodings = 0

/** Two messages fill a window. */
const message = {
  id: 'padded-index',
  encode(index) {
    encodings++
    return new Uint8Array(Uint32Array.of(index, ...new Array(127).fill(0)).buffer)
  },
  decode: (encoded) => Buffer.from(encoded).readUInt32LE(),
}

export const news = service('news', { subscribe: method(value(), stream(message)) })

export default function setUp(createServer) {
  const messages = topic()
  const subscriptions = []
  let published = 0
  encodings = 0
  createServer().add(news, {
    subscribe({ keys, ...options }) {
      subscriptions.push(messages.subscribe({ key: (index) => index % keys, ...options }))
      return subscriptions.at(-1)
    },
  })
  return {
    /** Publishes the next indices, until `total` are out. */
    async publish(total) {
      for (; published < total; published++) while (!messages.publish(published)) await messages.ready()
    },
    state: () => ({ published, encodings, dropped: subscriptions.map(({ dropped }) => dropped) }),
    closeTopic: () => messages.close(),
  }
}
