// Checked bulk traffic of every kind. Both ends of a connection make it, and both serve it.
import { createCipheriv } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { method, service, value } from 'rdma-rpc'

export const BYTES = 256 * 1024
/** Longer than any delay that the tests put on a cable. */
const LATE_MS = 3500

const noise = createCipheriv('aes-128-ctr', Buffer.alloc(16), Buffer.alloc(16)).update(Buffer.alloc(2 * BYTES))
/** No two seeds agree at any offset for long, so a stale or misplaced slice shows. */
const contentOf = (seed) => noise.subarray(seed % BYTES, (seed % BYTES) + BYTES)

export const problems = []

function fill(block, seed) {
  block.view(Uint8Array).set(contentOf(seed))
  return block
}

function check(bytes, seed, what) {
  if (!contentOf(seed).equals(bytes)) problems.push(`${what} has wrong bytes`)
}

const lateChecks = new Set()
export const finishLateChecks = () => Promise.all(lateChecks)

/** Checks a block now and after any delayed packet has arrived, and then releases it. */
function checkAndRelease(block, seed, what) {
  check(block.view(Uint8Array), seed, what)
  const later = sleep(LATE_MS).then(() => {
    check(block.view(Uint8Array), seed, `${what}, a while later,`)
    block.release()
    lateChecks.delete(later)
  })
  lateChecks.add(later)
}

const any = method(value(), value())
export const bulk = service('bulk', { lend: any, takeBack: any, span: any, array: any })

export function createHandlers(pool) {
  const lent = new Map()
  let nextId = 0
  return {
    async lend(seed, { peer }) {
      const block = fill(await pool.alloc(BYTES), seed)
      const region = await peer.grant(block, 'rw')
      lent.set(nextId, { block, region })
      return { id: nextId++, region }
    },
    /** Checks what the borrower says that it wrote. The block is reused at once, so nothing may land in it afterwards. */
    async takeBack({ id, seed }) {
      const { block, region } = lent.get(id)
      lent.delete(id)
      if (seed !== undefined) check(block.view(Uint8Array), seed, 'a write')
      await region.revoke()
      checkAndRelease(fill(block, id), id, 'a revoked block')
    },
    span({ block, seed }) {
      check(block.view(Uint8Array), seed, 'a span')
      block.release()
    },
    array: ({ bytes, seed }) => check(bytes, seed, 'an array'),
  }
}

/** Each takes a peer and a seed. None may fail. */
export function createOperations(pool) {
  const source = async (seed) => fill(await pool.alloc(BYTES), seed)
  const allow = (code) => (error) => {
    if (error.code !== code) throw error
  }
  const timedOut = (transfer) => transfer.catch(allow('DEADLINE_EXCEEDED'))

  return {
    async read(peer, seed) {
      const [{ id, region }, block] = await Promise.all([peer.client(bulk).lend(seed), pool.alloc(BYTES)])
      await peer.read(region, block)
      checkAndRelease(block, seed, 'a read')
      await peer.client(bulk).takeBack({ id })
    },
    async write(peer, seed) {
      const [{ id, region }, block] = await Promise.all([peer.client(bulk).lend(0), source(seed)])
      await peer.write(region, block)
      await peer.client(bulk).takeBack({ id, seed })
      block.release()
    },
    async span(peer, seed) {
      const block = await source(seed)
      await peer.client(bulk).span({ block, seed })
      block.release()
    },
    array: (peer, seed) => peer.client(bulk).array({ bytes: contentOf(seed), seed }),
    async writeAfterTimeout(peer, seed) {
      const [{ id, region }, old, block] = await Promise.all([
        peer.client(bulk).lend(0),
        source(seed + 1),
        source(seed),
      ])
      await timedOut(peer.write(region, old, { timeoutMs: 100 + (seed % 100) }))
      await peer.write(region, block)
      await peer.client(bulk).takeBack({ id, seed })
      for (const each of [old, block]) each.release()
    },
    async readAfterTimeout(peer, seed) {
      const client = peer.client(bulk)
      const [old, { id, region }, block] = await Promise.all([
        client.lend(seed + 1),
        client.lend(seed),
        pool.alloc(BYTES),
      ])
      await timedOut(peer.read(old.region, block, { timeoutMs: 100 + (seed % 100) }))
      await peer.read(region, block)
      checkAndRelease(block, seed, 'a read after one that timed out')
      await Promise.all([client.takeBack({ id }), client.takeBack({ id: old.id })])
    },
    async revokeInWrite(peer, seed) {
      const [{ id, region }, block] = await Promise.all([peer.client(bulk).lend(0), source(seed)])
      const revoking = sleep(seed % 200).then(() => peer.client(bulk).takeBack({ id }))
      await Promise.all([peer.write(region, block).catch(allow('FAILED_PRECONDITION')), revoking])
      block.release()
    },
  }
}
