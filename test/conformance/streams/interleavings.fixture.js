import { bytes, channel, method, oneway, RpcError, service, stream, value } from 'rdma-rpc'
import { pattern, sameBytes } from '../../support/observe.js'

/** A script is a list of steps, `{ length, sendPause, readPause }`: one for each item. */
export const mixer = service('mixer', {
  unary: method(bytes(), bytes()),
  download: method(value(), stream(bytes())),
  upload: method(stream(bytes()), value()),
  echo: method(stream(bytes()), stream(bytes())),
  channel: channel(bytes(), bytes()),
  note: oneway(value()),
  notes: method(value(), value()),
})

export const pauses = {
  none: () => {},
  microtask: () => Promise.resolve(),
  tick: () => new Promise(process.nextTick),
  turn: () => new Promise(setImmediate),
  timer: () => new Promise((resolve) => setTimeout(resolve, 1)),
}

export async function* produce(steps) {
  for (const [index, { length, sendPause }] of steps.entries()) {
    if (sendPause !== 'none') await pauses[sendPause]()
    yield pattern(length, index)
  }
}

/** Throws at an item that is not the next one of the script. */
export async function* verify(items, steps) {
  let index = 0
  for await (const item of items) {
    const step = steps[index]
    if (!step || !sameBytes(item, pattern(step.length, index)))
      throw new RpcError('DATA_LOSS', `Item ${index} is wrong.`)
    index++
    if (step.readPause !== 'none') await pauses[step.readPause]()
    yield item
  }
}

export default function setUp(createServer) {
  const notes = new Map()
  const stepsOf = (call) => JSON.parse(call.metadata.steps)
  createServer().add(mixer, {
    unary: (input) => input,
    download: produce,
    async upload(input, call) {
      let count = 0
      for await (const _ of verify(input, stepsOf(call))) count++
      return count
    },
    echo: (input, call) => verify(input, stepsOf(call)),
    async channel(messages, call) {
      for await (const item of verify(messages, stepsOf(call))) if (!messages.trySend(item)) await messages.send(item)
    },
    note({ id, index, item, readPause }) {
      notes.set(id, [...(notes.get(id) ?? []), sameBytes(item, pattern(item.length, index)) && index])
      return pauses[readPause]()
    },
    notes: (id) => notes.get(id) ?? [],
  })
}
