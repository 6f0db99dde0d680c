import { randomUUID } from 'node:crypto'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { dial, pattern, range, scaled, startServer } from '../../support/index.js'
import { mixer, pauses, produce, verify } from './interleavings.fixture.js'

const scale = Number(process.env.RDMA_RPC_FUZZ_SCALE ?? 1)
// A scaled run is a search, so it takes a new seed, which a failure prints.
const parameters = { numRuns: Math.ceil(scaled(30, 4) * scale), ...(scale === 1 && { seed: 20_240_607 }) }

const pause = fc.constantFrom('none', 'none', ...Object.keys(pauses))
const length = fc.oneof({ arbitrary: fc.nat(64), weight: 8 }, { arbitrary: fc.nat(5000), weight: 4 }, fc.nat(300_000))
const script = fc.record({
  kind: fc.constantFrom('unary', 'download', 'upload', 'echo', 'channel', 'note'),
  steps: fc.array(fc.record({ length, sendPause: pause, readPause: pause }), { maxLength: 20, size: 'max' }),
  startPause: pause,
  inBatches: fc.boolean(),
  abortAfter: fc.option(fc.array(pause, { maxLength: 6 }), { freq: 2, nil: undefined }),
})

async function count(items, { steps }) {
  let seen = 0
  for await (const _ of verify(items, steps)) seen++
  return seen
}

async function* read(stream, { inBatches }) {
  if (!inBatches) yield* stream
  else for await (const batch of stream.batches()) yield* batch
}

/** Each resolves to the number of items that made the trip intact and in order. */
const players = {
  async unary(client, run, options) {
    return count(
      await Promise.all(run.steps.map((step, index) => client.unary(pattern(step.length, index), options))),
      run,
    )
  },
  download: (client, run, options) => count(read(client.download(run.steps, options), run), run),
  upload: (client, run, options) => client.upload(produce(run.steps), options),
  echo: (client, run, options) => count(read(client.echo(produce(run.steps), options), run), run),
  async channel(client, run, options) {
    const messages = await client.channel(options)
    const sendAll = async () => {
      for await (const item of produce(run.steps)) if (!messages.trySend(item)) messages.send(item)
      await messages.end()
    }
    return (await Promise.all([count(read(messages, run), run), sendAll()]))[0]
  },
  async note(client, { steps }, { signal }) {
    const id = randomUUID()
    const send = ({ length, readPause }, index) =>
      client.note({ id, index, item: pattern(length, index), readPause }, index % 2 ? { signal } : undefined)
    await Promise.all(steps.map(send))
    const arrived = await client.notes(id)
    expect(arrived).toEqual(range(arrived.length))
    return arrived.length
  },
}

async function play(client, run) {
  await pauses[run.startPause]()
  const controller = new AbortController()
  const abortLater = async () => {
    for (const name of run.abortAfter) await pauses[name]()
    controller.abort()
  }
  if (run.abortAfter !== undefined) abortLater()
  try {
    const options = { signal: controller.signal, metadata: { steps: JSON.stringify(run.steps) } }
    expect(await players[run.kind](client, run, options)).toBe(run.steps.length)
  } catch (error) {
    if (!controller.signal.aborted || error.code !== 'CANCELLED') throw error
  }
}

test.each([
  [1, 1],
  [100, 4096],
  [4096, 33],
])(
  'random calls lose nothing, keep their order and all end, with windows of %i and %i bytes',
  async (there, here) => {
    const fixture = new URL('./interleavings.fixture.js', import.meta.url)
    const server = await startServer(fixture, { options: { streamWindowBytes: there } })
    // One connection for all runs, so that credit which a cancelled call lost would add up to a deadlock.
    const connection = await dial(server.address, { streamWindowBytes: here, reconnect: false })
    const client = connection.client(mixer)
    const property = fc.asyncProperty(fc.array(script, { minLength: 1, maxLength: 8 }), async (runs) => {
      await Promise.all(runs.map((run) => play(client, run)))
    })
    await fc.assert(property, { ...parameters, timeout: scaled(30_000, 120_000) })
    await expect.poll(server.stats).toMatchObject({ connections: 1, activeCalls: 0 })
    expect([...connection.logs, ...(await server.logs())]).toEqual([])
  },
  240_000 * Math.max(1, scale),
)
