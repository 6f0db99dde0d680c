import { channel, method, oneway, service, stream, value } from 'rdma-rpc'
import { collect } from '../../support/observe.js'

/** One method of every kind. */
export const kinds = service('kinds', {
  unary: method(value(), value()),
  serverStream: method(value(), stream(value())),
  clientStream: method(stream(value()), value()),
  twoWay: method(stream(value()), stream(value())),
  channel: channel(value(), value()),
  oneway: oneway(value()),
})

export const everyKind = Object.keys(kinds.methods)
export const answeredKinds = everyKind.filter((kind) => kind !== 'oneway')

/** Handlers that read their whole input, and answer with what `body(call)` gives. */
export function handlersOf(body) {
  return {
    unary: (_, call) => body(call),
    async *serverStream(_, call) {
      yield await body(call)
    },
    async clientStream(input, call) {
      await collect(input)
      return body(call)
    },
    async *twoWay(input, call) {
      await collect(input)
      yield await body(call)
    },
    async channel(messages, call) {
      await collect(messages)
      await messages.send(await body(call))
    },
    oneway: (_, call) => body(call),
  }
}

/** Makes a call of that kind, and resolves to its one answer once it has ended. */
export async function invoke(client, kind, options) {
  if (kind === 'channel') {
    const messages = await client.channel(options)
    await messages.end()
    return (await collect(messages))[0]
  }
  const returned = client[kind](['input'], options)
  return returned instanceof Promise ? returned : (await collect(returned))[0]
}

export function untilAborted({ signal }) {
  return new Promise((_, reject) => {
    signal.throwIfAborted()
    signal.addEventListener('abort', () => reject(signal.reason))
  })
}

/** Its handlers never finish. With `clockOffsetMs` its process's clocks are wrong. */
export default function setUp(createServer, { clockOffsetMs } = {}) {
  if (clockOffsetMs !== undefined) {
    for (const clock of [Date, performance]) {
      const now = clock.now.bind(clock)
      clock.now = () => now() + clockOffsetMs
    }
  }
  const calls = []
  const hang = (call) => {
    const record = { method: call.method, remainingMs: call.remainingMs }
    calls.push(record)
    call.signal.addEventListener('abort', () => Object.assign(record, { abortedBy: call.signal.reason.code }))
    return untilAborted(call)
  }
  createServer().add(kinds, handlersOf(hang))
  return { calls: () => calls }
}
