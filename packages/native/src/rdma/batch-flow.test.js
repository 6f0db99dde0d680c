import { ByteView, checkRdmaOptions } from '@rdma-rpc/core'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { BatchFlow } from './batch-flow.js'
import { planLayout } from './layout.js'

const roomyDevice = { maxQueueDepth: 16384, maxCompletions: 65536, maxRegionBytes: 2 ** 40 }

/** The arithmetic of one end, in every order of events, which a real device cannot be made to produce. */
class Side {
  inFlight = []
  completions = []
  received = []
  sent = 0
  usedSendSlots = 0
  nextReceive = 0
  replies = 0
  receiver = {
    onBatch: ({ view }, start) => {
      if (this.replies-- > 0) this.put()
      this.received.push(view.getUint32(start, true))
    },
  }

  constructor(queueDepth) {
    this.layout = planLayout(checkRdmaOptions({ queueDepth, bufferBytes: 1024 }), roomyDevice)
    this.postedReceives = this.layout.receiveSlots
    this.memory = new ByteView(Buffer.alloc(this.layout.totalBytes))
    const stats = { bytesSent: 0, bytesReceived: 0, sends: 0, creditStalls: 0 }
    this.flow = new BatchFlow(this, this.memory, this.layout, stats, (thrown) => {
      throw thrown
    })
  }

  static pair(...depths) {
    const [one, other] = depths.map((depth) => new Side(depth))
    one.meet(other)
    other.meet(one)
    return [one, other]
  }

  meet(peer) {
    this.peer = peer
    this.flow.open({ queueDepth: peer.layout.depth, bufferBytes: 1024 })
  }

  send(offset, length, covered, isSignalled, reposts) {
    if (++this.usedSendSlots > this.layout.depth) throw new Error('The send queue overflowed.')
    this.postedReceives += reposts
    this.inFlight.push({ bytes: this.memory.bytes.subarray(offset, offset + length), covered, isSignalled })
  }

  put() {
    const at = this.flow.reserve(4)
    if (at === -1) return false
    this.memory.view.setUint32(at, this.sent++, true)
    this.flow.commit(at + 4)
    this.flow.flush()
    return true
  }

  transmit() {
    const { peer } = this
    const request = this.inFlight.shift()
    if (request === undefined) return
    if (peer.postedReceives-- === 0) throw new Error('The receiver was not ready.')
    peer.memory.bytes.set(request.bytes, (peer.nextReceive++ % peer.layout.receiveSlots) * peer.layout.slotBytes)
    peer.completions.push(() => peer.flow.onReceived(request.bytes.length))
    if (!request.isSignalled) return
    this.completions.push(() => {
      this.usedSendSlots -= request.covered
      this.flow.onSent(request.covered)
    })
  }

  poll(most = 1) {
    for (const complete of this.completions.splice(0, most)) complete()
    const violation = this.flow.deliver(this)
    if (violation !== undefined) throw violation
    this.flow.sendWhatIsDue()
  }

  answer() {
    this.replies = 5
    this.poll(32)
  }
}

function settle(sides) {
  for (let round = 0; sides.some((side) => side.inFlight.length + side.completions.length > 0); round++) {
    if (round === 10_000) throw new Error('Credit batches answer each other for ever.')
    for (const side of sides) side.transmit()
    for (const side of sides) side.poll()
  }
}

test('batches have their recorded bytes', () => {
  const [dialler, listener] = Side.pair(4, 4)
  const latest = (side) => side.inFlight.at(-1).bytes.toString('hex')
  dialler.flow.sayHello()
  expect(latest(dialler)).toBe('01000000')
  dialler.sent = 0x11223344
  dialler.put()
  expect(latest(dialler)).toBe('0100000044332211')
  for (const step of ['transmit', 'transmit']) dialler[step]()
  listener.poll(2)
  expect(latest(listener)).toBe('02000200')
  listener.flow.leave()
  expect(latest(listener)).toBe('03000000')
})

test('in any order of events no receive is missing, nothing is lost and nobody starves', () => {
  const depth = fc.integer({ min: 1, max: 9 })
  const step = fc.tuple(
    fc.nat(1),
    fc.constantFrom('put', 'transmit', 'poll', 'answer'),
    fc.integer({ min: 1, max: 12 }),
  )
  const check = (first, second, steps) => {
    const sides = Side.pair(first, second)
    for (const [side, action, times] of steps) for (let count = 0; count < times; count++) sides[side][action]()
    for (const side of sides) side.replies = 0
    settle(sides)
    expect(sides.map((side) => side.put())).toEqual([true, true])
    sides[0].flow.leave()
    settle(sides)
    expect([sides[0].flow.hasGoodbyeCompleted, sides[1].flow.hasPeerLeft]).toEqual([true, true])
    for (const { received, peer } of sides) expect(received).toEqual([...Array(peer.sent).keys()])
  }
  const numRuns = 500 * Number(process.env.RDMA_RPC_FUZZ_SCALE ?? 1)
  fc.assert(fc.property(depth, depth, fc.array(step, { maxLength: 200, size: 'max' }), check), { seed: 1, numRuns })
})
