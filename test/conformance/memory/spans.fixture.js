import { channel, createPool, method, move, oneway, service, stream, value } from 'rdma-rpc'
import { expect, onTestFinished, vi } from 'vitest'
import { localPair, pattern, sameBytes } from '../../support/index.js'
import { bytesOf, MiB, openPool } from './pair.fixture.js'

export const Spans = service('Spans', {
  call: method(value(), value(), { errors: { refused: value() } }),
  again: method(value(), value(), { idempotent: true }),
  download: method(value(), stream(value())),
  upload: method(stream(value()), value()),
  both: method(stream(value()), stream(value())),
  talk: channel(value(), value()),
  tell: oneway(value()),
})

export function unused() {
  throw new Error('The test does not call this method.')
}

const noHandlers = Object.fromEntries(Object.keys(Spans.methods).map((name) => [name, unused]))

/** Both ends in this process, each with a pool: `near` is the client's and `far` the server's. */
export async function spanPair(handlers, { nearBytes = MiB, farBytes = MiB, ...options } = {}) {
  const [near, far] = [await openPool(nearBytes), await openPool(farBytes)]
  const ends = await localPair(
    options.service ?? Spans,
    options.service === undefined ? { ...noHandlers, ...handlers } : handlers,
    {
      both: options.both,
      server: { pool: far.pool, ...options.server },
      connect: { pool: near.pool, reconnect: false, ...options.connect },
    },
  )
  return { ...ends, near, far }
}

export const holds = (span, seed) => sameBytes(bytesOf(span), pattern(span.byteLength, seed))

export function usedBytesReach(pool, usedBytes) {
  return vi.waitFor(() => expect(pool.stats().usedBytes).toBe(usedBytes), { timeout: 20_000, interval: 5 })
}

export async function drained(...memories) {
  for (const { pool } of memories) await usedBytesReach(pool, 0)
}

/** Keeps a pool full until the result is released. */
export async function fill({ pool }) {
  const { bytes, usedBytes } = pool.stats()
  const block = await pool.alloc(bytes - usedBytes)
  onTestFinished(() => block.release())
  return block
}

export function waitsReach({ pool }, waits) {
  return vi.waitFor(() => expect(pool.stats().waits).toBe(waits), { timeout: 20_000, interval: 5 })
}

/** A server for another process. It keeps what `call` brings, and `again` gives away a block of the seed's pattern. */
export default async function serve(createServer, bytes) {
  const pool = await createPool({ bytes, logger: { warn() {} } })
  const kept = []
  createServer({ pool }).add(Spans, {
    ...noHandlers,
    call: (block, call) => void kept.push(call.keep(block)),
    async again({ byteLength, seed }) {
      const block = await pool.alloc(byteLength)
      bytesOf(block).set(pattern(byteLength, seed))
      return move(block)
    },
  })
  return { keptHolds: (index, seed) => holds(kept[index], seed), release: (index) => kept[index].release() }
}
