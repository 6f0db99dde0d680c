// Every kind of operation, with contents that show corruption and ids that show a second delivery.
import { once } from 'node:events'
import { appendFileSync, existsSync, openSync, readFileSync } from 'node:fs'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { method, oneway, service, stream, value } from 'rdma-rpc'
import { pattern, range, sameBytes } from '../support/observe.js'

export const traffic = service('traffic', {
  echo: method(value(), value()),
  note: oneway(value()),
  count: method(value(), stream(value())),
  swap: method(value(), value()),
  park: method(value(), value()),
})

/** A broken promise. It is recorded as well as thrown, since a handler's error reaches nobody if its peer is gone. */
export const problems = []

function check(isSound, problem) {
  if (isSound) return
  problems.push(problem)
  throw new Error(problem)
}

const SIZES = [0, 40, 1000, 300, 9000, 70]
/** Of one packet, of a last packet with one byte, and of several. */
const READ_SIZES = [1, 64, 1025, 700, 4096]
export const TABLE_BYTES = Math.max(...READ_SIZES)
const ITEMS = 8

let sequence = 0

function createMessage() {
  const seed = ++sequence
  return { id: `${process.pid}:${seed}`, seed, bytes: pattern(SIZES[seed % SIZES.length], seed) }
}

function checkMessage({ id, seed, bytes }) {
  check(sameBytes(bytes, pattern(SIZES[seed % SIZES.length], seed)), `message ${id} is corrupt`)
}

/** In a file, so that a process knows what was delivered to the one that was killed before it. */
export function openLedger(path) {
  const delivered = new Set(existsSync(path) ? readFileSync(path, 'utf8').split('\n') : [])
  const file = openSync(path, 'a')
  return (id) => {
    check(!delivered.has(id), `${id} was delivered twice`)
    delivered.add(id)
    appendFileSync(file, `${id}\n`)
  }
}

/** `onTransfer` runs while a READ is under way. */
export function createHandlers(pool, deliver, onTransfer) {
  const lastNotes = new WeakMap()
  return {
    echo(message) {
      deliver(message.id)
      checkMessage(message)
      return message
    },
    note(message, { peer }) {
      deliver(message.id)
      checkMessage(message)
      check(message.seed > (lastNotes.get(peer) ?? 0), `note ${message.id} is out of order`)
      lastNotes.set(peer, message.seed)
    },
    count(id) {
      deliver(id)
      return range(ITEMS).map((index) => ({ index, ...createMessage() }))
    },
    async park(_, { signal }) {
      if (!signal.aborted) await once(signal, 'abort')
    },
    async swap({ id, seed, region }, { peer }) {
      deliver(id)
      const block = await pool.alloc(region.byteLength)
      try {
        await Promise.all([peer.read(region, block), nextTurn().then(onTransfer)])
        check(sameBytes(block.view(Uint8Array), pattern(block.byteLength, seed)), `the READ of ${id} is corrupt`)
        block.view(Uint8Array).set(pattern(block.byteLength, seed + 1))
        await peer.write(region, block)
      } finally {
        block.release()
      }
    },
  }
}

/** Each takes a peer. `word` is this caller's own place in the peer's counters. */
export function createOperations(pool, { transferBytes, word }) {
  const lastCounts = new WeakMap()
  let reads = 0
  return {
    async call(peer) {
      const message = createMessage()
      const reply = await peer.client(traffic).echo(message)
      check(reply.id === message.id, `call ${message.id} got the reply to ${reply.id}`)
      checkMessage(reply)
    },
    async oneway(peer) {
      await peer.client(traffic).note(createMessage())
      // A one-way call resolves as soon as it is queued, so a round trip sets the pace.
      await peer.client(traffic).echo(createMessage())
    },
    async stream(peer) {
      let next = 0
      for await (const item of peer.client(traffic).count(createMessage().id)) {
        check(item.index === next++, `a stream gave item ${item.index} in place ${next - 1}`)
        checkMessage(item)
      }
      check(next === ITEMS, `a stream ended without an error after ${next} items`)
    },
    async transfer(peer) {
      const { id, seed } = createMessage()
      const block = await pool.alloc(transferBytes)
      try {
        block.view(Uint8Array).set(pattern(transferBytes, seed))
        const region = await peer.grant(block, 'rw')
        await peer.client(traffic).swap({ id, seed, region })
        check(sameBytes(block.view(Uint8Array), pattern(transferBytes, seed + 1)), `the WRITE of ${id} is corrupt`)
        await region.revoke()
      } finally {
        block.release()
      }
    },
    async read(peer) {
      const length = READ_SIZES[reads++ % READ_SIZES.length]
      const table = peer.region('table', 'r')
      const block = await pool.alloc(length)
      try {
        await table.peer.read(table.subspan(0, length), block)
        check(sameBytes(block.view(Uint8Array), pattern(length)), `a READ of ${length} bytes is corrupt`)
      } finally {
        block.release()
      }
    },
    async atomic(peer) {
      const counters = peer.region('counters', 'rw')
      const expected = lastCounts.get(counters.peer)
      // One that fails may have taken effect or not.
      lastCounts.delete(counters.peer)
      const old = await counters.peer.fetchAdd(counters, word * 8, 1n)
      check(old === (expected ?? old), `an atomic add found ${old} where ${expected} was left`)
      lastCounts.set(counters.peer, old + 1n)
    },
  }
}
