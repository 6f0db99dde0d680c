import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { move, RpcError } from 'rdma-rpc'
import { subject } from './contract.fixture.js'

export default function start(createServer) {
  createServer({ authenticate }).add(subject, createHandlers())
  return {}
}

export function authenticate({ token }) {
  if (token === 'banned') throw new RpcError('PERMISSION_DENIED', 'Not you.')
  return token ?? true
}

export function createHandlers(pool) {
  const kept = []
  const records = new Map()
  const recordOf = (tag) => {
    if (!records.has(tag)) records.set(tag, { notes: [], produced: 0, sleeping: 0, cancelled: 0 })
    return records.get(tag)
  }
  return {
    echo: (input) => input,
    reverse: (input) => input.toReversed(),
    point: (input) => input,
    orders: (input) => input,
    count({ count }, call) {
      if (count === 255) throw call.error('full', { count, tag: 'node' })
      return { count: count + 1, tag: 'node' }
    },
    bounce({ block }) {
      block.view(Uint8Array)[0]++
      return move(block)
    },
    async *blocks({ count, size }) {
      for (let index = 0; index < count; index++) {
        const block = await pool.alloc(size)
        block.view(Uint8Array).fill(index)
        yield move(block)
      }
    },
    keep(block, call) {
      if (block !== null) kept.push(call.keep(block))
      else for (const held of kept.splice(0)) held.release()
    },
    types: (members) => members.map((member) => member?.constructor.name ?? String(member)),
    context(_, { metadata, replyMetadata, remainingMs, peer }) {
      Object.assign(replyMetadata, metadata)
      return { hasDeadline: remainingMs !== Infinity, auth: peer.auth }
    },
    fail(how, call) {
      if (how === 'overdrawn') throw call.error('overdrawn', { balance: 3 })
      if (how === 'corrupt') throw call.error('corrupt', Uint8Array.of(1, 2), 'DATA_LOSS')
      throw how === 'secret' ? new Error('secret') : new RpcError(how, 'On purpose.')
    },
    async sleep({ tag, ms }, { signal }) {
      recordOf(tag).sleeping++
      signal.addEventListener('abort', () => recordOf(tag).cancelled++)
      return sleep(ms, 'slept', { signal })
    },
    *produce({ tag, count, size, fails }, { signal }) {
      signal.addEventListener('abort', () => recordOf(tag).cancelled++)
      for (let index = 0; index < count; index++) {
        recordOf(tag).produced++
        yield new Uint8Array(size).fill(index)
      }
      if (fails) throw new RpcError('ABORTED', 'On purpose.')
    },
    async sum(numbers) {
      let total = 0
      for await (const number of numbers) total += number
      return total
    },
    async *double(numbers) {
      for await (const number of numbers) yield 2 * number
    },
    stall: (_, { signal }) => once(signal, 'abort'),
    note: ({ tag, note }) => void recordOf(tag).notes.push(note),
    record: recordOf,
  }
}
