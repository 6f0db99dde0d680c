// The server and the clients of memory-budget.long.test.js.
import { setTimeout as sleep } from 'node:timers/promises'
import { bytes, channel, connect, method, oneway, service, value } from 'rdma-rpc'

const MiB = 2 ** 20

export const hogged = service('hogged', {
  hold: method(bytes(), value()),
  note: oneway(bytes()),
  ignore: channel(bytes(), value()),
  fetch: method(value(), bytes()),
  peakBytes: method(value(), value()),
})

export default function setUp(createServer) {
  const held = []
  const hold = (input) => new Promise((resolve) => held.push([input, resolve]))
  const fetch = (length) => sleep(1).then(() => new Uint8Array(length).fill(1))
  const peakBytes = () => process.resourceUsage().maxRSS * 1024
  createServer().add(hogged, { hold, note: hold, ignore: hold, fetch, peakBytes })
  return { peakBytes }
}

const data = new Uint8Array(4 * MiB).fill(1)
const ignore = () => {}

const awhile = (calls) => Promise.race([Promise.allSettled(calls), sleep(20)])

const behaviours = {
  large: (client) => awhile([client.hold(data), client.hold(data)]),
  small: (client) => awhile(Array.from({ length: 200 }, () => client.hold(data.subarray(0, 100)))),
  notes: (client) => client.note(data, { timeoutMs: 100 }),
  async items(client) {
    const messages = await client.ignore()
    for (let count = 0; count < 256; count++) messages.send(data.subarray(0, 1024))
    messages.send(data.subarray(0, MiB))
  },
}

/** Each kind of client sends all that it can for `durationMs`. Those that are `deaf` ask for replies, and then stop. */
export async function hog(address, kinds, clientsOfEach, durationMs) {
  const end = Date.now() + durationMs
  const logger = { debug() {}, info() {}, warn() {}, error() {} }
  const run = async (kind) => {
    const client = (await connect(address, { logger, keepalive: false, maxQueuedBytes: 16 * MiB })).client(hogged)
    if (kind === 'deaf') return () => Array.from({ length: 50 }, () => client.fetch(MiB).catch(ignore))
    while (Date.now() < end) await behaviours[kind](client).catch(() => sleep(20))
  }
  return Promise.all(kinds.flatMap((kind) => Array.from({ length: clientsOfEach }, () => run(kind))))
}

if (process.argv[2] === 'deaf') {
  for (const ask of await hog(process.argv[3], ['deaf'], 20, 0)) ask()
  setImmediate(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 120_000))
} else if (process.argv[2] === 'greedy') {
  await hog(process.argv[3], Object.keys(behaviours), 20, 120_000)
} else if (process.argv[2] === 'small') {
  await hog(process.argv[3], ['small'], 40, 120_000)
}
