import { RpcError } from 'rdma-rpc'
import { collect, deferred } from '../../support/observe.js'
import { kinds, untilAborted } from '../calls/kinds.fixture.js'

export const streamWindowBytes = 1024
/** One of these fills a window. */
export const filler = 'x'.repeat(streamWindowBytes)

/** Each call goes as far as the `stage` in its metadata, and stays there until something ends it. */
export default function setUp(createServer) {
  const records = new Map()
  const recordOf = (id) => {
    if (!records.has(id)) records.set(id, { events: [], reached: deferred(), failure: deferred() })
    return records.get(id)
  }

  function pause(call) {
    const { reached, failure } = recordOf(call.metadata.id)
    reached.resolve()
    return Promise.race([failure.promise, untilAborted(call)])
  }

  async function watch(call, next) {
    const record = Object.assign(recordOf(call.metadata.id), { peer: call.peer })
    call.signal.addEventListener('abort', () => record.events.push(`signal ${call.signal.reason.code}`))
    call.onEnd(() => record.events.push('onEnd'))
    if (call.metadata.stage === 'in middleware') await pause(call)
    await next()
  }

  async function* produce(input, call) {
    const { id, stage } = call.metadata
    const record = Object.assign(recordOf(id), { input })
    try {
      if (stage === 'midway') await input?.[Symbol.asyncIterator]().next()
      if (stage === 'after the input') await collect(input)
      if (stage === 'midway') yield 'item'
      if (stage === 'stalled') record.reached.resolve()
      while (stage === 'stalled' && call.method !== 'kinds/clientStream') yield filler
      await pause(call)
    } finally {
      record.events.push('finally')
    }
  }

  createServer({ streamWindowBytes, use: [watch] }).add(kinds, {
    unary: (_, call) => collect(produce(undefined, call)),
    oneway: (_, call) => collect(produce(undefined, call)),
    serverStream: (_, call) => produce(undefined, call),
    clientStream: (input, call) => collect(produce(input, call)),
    twoWay: produce,
    async channel(messages, call) {
      for await (const item of produce(messages, call)) await messages.send(item)
    },
  })

  return {
    reached: (id) => recordOf(id).reached.promise,
    events: (id) => recordOf(id).events.toSorted(),
    fail: (id) => recordOf(id).failure.reject(new RpcError('ABORTED', 'The handler gave up.')),
    cancelInput: (id) => recordOf(id).input.cancel(),
    disconnect: (id) => recordOf(id).peer.close({ graceMs: 0 }),
  }
}
