import { ByteView, FrameType, sendSegmentFrame } from '@rdma-rpc/core'
import { expect, test } from 'vitest'
import { valueEncoding } from '../encoding/index.js'
import { MemoryAccount, MemoryBudget } from '../load/memory-budget.js'
import { Outbox } from './outbox.js'

const KiB = 1024

/** An outbox over a link whose reader frees room only when the test says so. */
function slowOutbox() {
  let room = 0
  let wanted
  const segmentSlots = []
  const link = {
    maxFrameBytes: 64 * KiB,
    sendMemory: new ByteView(Buffer.alloc(64 * KiB)),
    reserve(bytes) {
      if (bytes <= room) return 0
      wanted = bytes
      return -1
    },
    commit(end) {
      room -= end
    },
    flush() {},
    sendSegment(slot, bytes) {
      const sent = sendSegmentFrame(link, slot, bytes)
      if (sent > 0) segmentSlots.push(slot)
      return sent
    },
  }
  const account = new MemoryAccount(new MemoryBudget(Infinity, Infinity))
  const outbox = new Outbox(link, { noteProgress() {} }, Infinity, account)
  Object.assign(outbox, { maxMessageBytes: Infinity, maxDepth: 8 })
  return {
    segmentSlots,
    send: (callId, bytes) => outbox.send(FrameType.item, 0, 0, callId, valueEncoding.write, new Uint8Array(bytes)),
    free(bytes) {
      room += bytes
      if (!(wanted <= room)) return
      wanted = undefined
      outbox.onWritable()
    },
  }
}

test('small messages that keep the link full leave a large one its share, and keep theirs', () => {
  const { send, free } = slowOutbox()
  const large = send(2, 400 * KiB)
  const small = Array.from({ length: 2000 }, () => send(4, KiB))
  for (let step = 0; step < 1000 && large.state === 'waiting'; step++) free(8 * KiB)
  const passed = small.filter(({ state }) => state === 'sent').length
  expect(large.state).toBe('sent')
  expect(passed).toBeGreaterThan(400)
  expect(passed).toBeLessThan(1000)
})

test('a message that finds no room keeps its turn, so a link that takes one segment at a time starves none', () => {
  const { send, free, segmentSlots } = slowOutbox()
  send(2, 9000 * KiB)
  send(4, 3000 * KiB)
  for (let step = 0; step < 200; step++) free(8 * KiB)
  const [first, second, third, fourth] = segmentSlots.slice(-4)
  expect([first === second, third, fourth]).toEqual([false, first, second])
})
