import { once } from 'node:events'
import { channel, method, oneway, service, stream, value } from 'rdma-rpc'
import { collect, dial, localServer } from '../support/index.js'
import { addressOn, bind } from './raw-peer.js'

/** One method of each shape. A raw peer binds them to their positions here. */
export const subject = service('subject', {
  echo: method(value(), value(), { errors: { odd: value() } }),
  hang: method(value(), value()),
  count: method(value(), stream(value())),
  gather: method(stream(value()), value()),
  ignore: method(stream(value()), value()),
  mirror: method(stream(value()), stream(value())),
  chat: channel(value(), value()),
  note: oneway(value()),
})

export const Id = Object.fromEntries(Object.keys(subject.methods).map((name, index) => [name, index]))

const shapes = [
  'unary',
  'unary',
  'server-stream',
  'client-stream',
  'client-stream',
  'two-way-stream',
  'channel',
  'oneway',
]
export const bindings = Object.entries(Id).map(([name, id]) => bind(id, `subject/${name}`, shapes[id]))

const untilCancelled = (_, call) => once(call.signal, 'abort').then(() => {})

export const handlers = {
  echo: (input) => input,
  hang: untilCancelled,
  count: () => [1, 2, 3],
  gather: collect,
  ignore: untilCancelled,
  mirror: (items) => items,
  async chat(messages) {
    for await (const message of messages) await messages.send(message)
  },
  note() {},
}

/** A server, and a well-behaved client that must not notice what others do to it. */
export async function serveSubject(scheme, options) {
  const server = await localServer({ streamWindowBytes: 1024, ...options }, addressOn(scheme))
  server.add(subject, handlers)
  return { server, bystander: (await dial(server.address)).client(subject) }
}
