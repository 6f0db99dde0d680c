// Scratch memory, lanes and bounce buffers are shared by all calls, so a fault in them shows as another call's bytes.
import { setImmediate as nextTurn } from 'node:timers/promises'
import fc from 'fast-check'
import { isSpan, move } from 'rdma-rpc'
import { expect, test } from 'vitest'
import { deferred, pattern, range, sameBytes, scaled } from '../../support/index.js'
import { bytesOf, KiB, MiB } from './pair.fixture.js'
import { drained, Spans, spanPair } from './spans.fixture.js'

const scale = Number(process.env.RDMA_RPC_FUZZ_SCALE ?? 1)
// A scaled run is a search, so it takes a new seed, which a failure prints.
const parameters = { numRuns: Math.ceil(scaled(12, 1) * scale), ...(scale === 1 && { seed: 26 }), endOnFailure: true }

const thresholds = [16 * KiB, 48 * KiB, 64 * KiB, 256 * KiB, scaled(5 * MiB, MiB)]
const length = fc.oneof(
  fc.integer({ min: 1, max: 2000 }),
  fc.integer({ min: 1, max: 600 * KiB }).chain((most) => fc.integer({ min: most >> 1 || 1, max: most })),
  fc.tuple(fc.constantFrom(...thresholds), fc.integer({ min: -40, max: 40 })).map(([at, offset]) => at + offset),
)
const part = fc.record({ form: fc.constantFrom('array', 'array', 'text', 'moved'), length, seed: fc.nat(255) })
const step = fc.record({
  kind: fc.constantFrom('call', 'call', 'both', 'tell'),
  side: fc.nat(1),
  parts: fc.array(part, { minLength: 1, maxLength: 3 }),
  startTurns: fc.nat(6),
  abortTurns: fc.option(fc.nat(10), { freq: 2, nil: undefined }),
  retries: fc.nat(1),
})

async function turns(count) {
  for (const _ of range(count)) await nextTurn()
}

/** `spoil` overwrites the arrays, as a sender may once it has handed them over. */
async function build(parts, memory) {
  const values = []
  for (const { form, length, seed } of parts) {
    const bytes = pattern(length, seed)
    if (form === 'moved') values.push(move(await memory.alloc(bytes)))
    else values.push(form === 'text' ? Buffer.from(bytes).toString('latin1') : bytes)
  }
  return { message: { parts, values }, spoil: () => values.map((value) => value.fill?.(0)) }
}

function isIntact({ parts, values }) {
  const asBytes = (value) => (isSpan(value) ? bytesOf(value) : Buffer.from(value, 'latin1'))
  return parts.every(({ length, seed }, index) => sameBytes(asBytes(values[index]), pattern(length, seed)))
}

async function pausing(call, next) {
  if (call.metadata.pauses) await nextTurn()
  await next()
}

test.each([
  ['without middleware', []],
  ['with middleware', [pausing]],
])(
  'random traffic both ways, with cancellations, arrives intact and leaves nothing, %s',
  async (_, use) => {
    const verdicts = []
    // Moved blocks stay reachable, so that the garbage collector cannot hide a leak.
    const kept = []
    const check = (message) => verdicts.push(isIntact(message))
    const make = async (parts, side) => {
      const built = await build(parts, memories[side])
      kept.push(built.message.values.filter(isSpan))
      return built
    }
    const handlersOf = (side) => ({
      async call(message) {
        check(message)
        return (await make(message.parts, side)).message
      },
      async *both(messages) {
        for await (const message of messages) {
          check(message)
          for (const value of message.values) if (isSpan(value)) value.release()
          const { message: answer, spoil } = await make(message.parts, side)
          yield answer
          spoil()
        }
      },
      tell: (message) => void check(message),
      again: (_, call) => met.resolve(call.peer),
    })
    const met = deferred()
    const poolBytes = scaled(256, 32) * MiB
    const options = { nearBytes: poolBytes, farBytes: poolBytes, both: { use } }
    const { client, connection, server, near, far } = await spanPair(handlersOf(1), options)
    const memories = [near, far]
    connection.add(Spans, { download() {}, upload() {}, talk() {}, ...handlersOf(0) })
    await client.again()
    const clients = [client, (await met.promise).client(Spans)]

    function take(answer) {
      check(answer)
      for (const value of answer.values) if (isSpan(value)) value.release()
    }

    async function play({ kind, side, parts, startTurns, abortTurns, retries }) {
      await turns(startTurns)
      const controller = new AbortController()
      const options = { signal: controller.signal, retries, metadata: startTurns % 2 ? { pauses: 'yes' } : {} }
      async function* source() {
        for (const part of parts) {
          const { message, spoil } = await make([part], side)
          yield message
          spoil()
        }
      }
      const { message, spoil } = await make(kind === 'both' ? [] : parts, side)
      if (abortTurns !== undefined) turns(abortTurns).then(() => controller.abort())
      try {
        if (kind === 'both') for await (const answer of clients[side].both(source(), options)) take(answer)
        else {
          const answer = clients[side][kind](message, options)
          spoil()
          if ((await answer) !== undefined) take(await answer)
        }
      } catch (error) {
        if (!controller.signal.aborted || error.code !== 'CANCELLED') throw error
      }
    }

    const steps = fc.array(step, { minLength: 8, maxLength: scaled(24, 8) })
    const property = fc.asyncProperty(steps, async (steps) => {
      await Promise.all(steps.map(play))
      await drained(near, far)
    })
    await fc.assert(property, parameters)
    await expect.poll(() => server.stats()).toMatchObject({ connections: 1, activeCalls: 0, memoryBytes: 0 })
    await expect.poll(() => connection.stats().activeCalls).toBe(0)
    expect([new Set(verdicts), connection.logs, server.logs]).toEqual([new Set([true]), [], []])
  },
  120_000 * Math.max(1, scale),
)
