// The link's arithmetic without a device, so that tests can choose orders of events that no device can be made to produce.
import { ByteView, checkRdmaOptions } from '@rdma-rpc/core'
import { vi } from 'vitest'
import { Allowance, Lender } from '../queues/allowance.js'
import { BufferPool } from '../queues/buffer-pool.js'
import { planQueues } from '../queues/plan.js'
import { Poster, postedWords } from '../queues/poster.js'
import { ReceiveQueue } from '../queues/receive-queue.js'
import { BatchFlow } from './batch-flow.js'

// The tests sweep by hand.
vi.mock('../optional-pins.js', () => ({ sweepLater() {}, isLockedMemoryShort: () => false }))

const roomyDevice = { maxQueueDepth: 16384, maxCompletions: 65536, maxRegionBytes: 2 ** 40, maxSharedReceives: 0 }
const fail = (thrown) => {
  throw thrown
}

/** The buffers and the receive queue of one or more ends. */
export class Host {
  lenders = [new Lender(), new Lender()]
  memoryByKey = new Map()
  postedReceives = []
  #nextKey = 1

  constructor(isShared = false) {
    this.sendPool = this.#createPool()
    this.receives = new ReceiveQueue(isShared ? this.#createPool() : this.sendPool, 10_000, isShared)
  }

  get pinnedBuffers() {
    return [...this.memoryByKey.values()].reduce((sum, { length }) => sum + length, 0) / this.sendPool.slotBytes
  }

  #createPool() {
    return new BufferPool(1088, 2 ** 30, async (bytes) => {
      const lkey = this.#nextKey++
      this.memoryByKey.set(lkey, Buffer.alloc(bytes))
      return { memory: new ByteView(this.memoryByKey.get(lkey)), lkey, unpin: () => this.memoryByKey.delete(lkey) }
    })
  }
}

export class End {
  inFlight = []
  completions = []
  received = []
  sent = 0
  replies = 0
  stats = { bytesSent: 0, bytesReceived: 0, sends: 0, creditStalls: 0 }
  #usedSendSlots = 0
  receiver = {
    onBatch: ({ view }, start, end) => {
      if (this.replies-- > 0) this.put()
      for (let at = start; at < end; at += view.getUint32(at + 4, true)) this.received.push(view.getUint32(at, true))
    },
  }

  /** Each of the two is `{ host, queueDepth, inlineBytes }`, all optional. */
  static async pair(first = {}, second = {}) {
    const ends = [new End(first), new End(second)]
    await ends[0].#meet(ends[1])
    await ends[1].#meet(ends[0])
    return ends
  }

  constructor({ host = new Host(), queueDepth, inlineBytes = 64 }) {
    const plan = planQueues(checkRdmaOptions({ queueDepth, bufferBytes: 1024 }), roomyDevice, true)
    const { sendPool: pool, receives, lenders } = host
    const allowance = new Allowance(pool, lenders[0], plan.guaranteedSendBuffers, plan.depth)
    const receiveAllowance = new Allowance(receives.pool, lenders[1], plan.guaranteedCredits, plan.depth)
    const poster = new Poster(() => this.#post(), receives)
    const sends = { depth: plan.depth, inlineBytes, poster, pool, allowance }
    const owner = { onRoom: () => this.poll(0), onSendFailure: fail }
    const flow = new BatchFlow({ bufferBytes: 1024, sends, receives, receiveAllowance }, this.stats, owner)
    Object.assign(this, { host, plan, inlineBytes, poster, receiveAllowance, flow })
  }

  /** Commits and flushes a numbered frame. Returns whether there was room. */
  put(bytes = 8) {
    const { sender } = this.flow
    const at = sender.reserve(bytes)
    if (at === -1) return false
    sender.memory.view.setUint32(at, this.sent++, true)
    sender.memory.view.setUint32(at + 4, bytes, true)
    sender.commit(at + bytes)
    sender.flush()
    return true
  }

  putLarge() {
    return this.put(400)
  }

  /** Moves the oldest SEND into the peer's oldest receive. */
  transmit() {
    const { peer } = this
    const request = this.inFlight.shift()
    if (request === undefined) return
    const receive = peer.host.postedReceives.shift()
    if (receive === undefined) throw new Error('The receiver was not ready.')
    peer.host.memoryByKey.get(receive.lkey).set(request.bytes, receive.offset)
    peer.completions.push(() => peer.flow.onReceived(receive.id, request.bytes.length))
    if (!request.isSignalled) return
    this.completions.push(() => {
      this.#usedSendSlots -= request.id >>> 2
      this.flow.sender.onSent(request.id)
    })
  }

  poll(most = 1) {
    for (const complete of this.completions.splice(0, most)) complete()
    if (this.flow.violation !== undefined) throw new Error(this.flow.violation)
    this.flow.receiver.deliverAll(this.receiver)
    this.flow.sendWhatIsDue()
  }

  answer() {
    this.replies = 5
    this.poll(32)
  }

  giveWay() {
    this.sweep(true)
  }

  sweep(isShort = false) {
    this.flow.sweep(isShort)
    for (const pool of new Set([this.host.sendPool, this.host.receives.pool])) pool.sweep(isShort)
  }

  async #meet(peer) {
    const { host, plan } = this
    this.peer = peer
    await host.sendPool.reserve(plan.guaranteedSendBuffers)
    await host.receives.pool.reserve(plan.guaranteedCredits + 2)
    this.flow.open({
      queueDepth: peer.plan.depth,
      firstCredits: peer.plan.guaranteedCredits,
      bufferBytes: 1024,
    })
    this.poster.postReceives()
  }

  #post() {
    const request = (index) => {
      const [lkey, offset, length, id] = postedWords.subarray(2 + 4 * index)
      return { lkey, offset, length, id }
    }
    for (let index = 1; index <= postedWords[0]; index++) this.host.postedReceives.push(request(index))
    const { lkey, offset, length, id } = request(0)
    if (length === 0) return
    if (++this.#usedSendSlots > this.plan.depth) throw new Error('The send queue overflowed.')
    // What is not inline is read only when it is transmitted.
    const source = this.host.memoryByKey.get(lkey).subarray(offset, offset + length)
    this.inFlight.push({
      bytes: length <= this.inlineBytes ? Buffer.from(source) : source,
      id,
      isSignalled: postedWords[1] === 1,
    })
  }
}

/** Lets the loans that were asked for be granted. */
export const turn = () => new Promise(setImmediate)

export async function settle(ends) {
  for (let round = 0; round < 100; round++) {
    await turn()
    if (ends.every((end) => end.inFlight.length + end.completions.length === 0)) return
    for (let step = 0; step < 100; step++) {
      for (const end of ends) end.transmit()
      for (const end of ends) end.poll()
    }
  }
  throw new Error('Batches answer each other for ever.')
}
