import { ByteView } from '@rdma-rpc/core'
import { expect, test } from 'vitest'
import { HeldFrames } from './held-frames.js'

function setUp() {
  const memory = new ByteView(new Uint8Array(1024))
  const sender = { memory, sent: [], room: Infinity, flush() {} }
  sender.reserve = () => (sender.sent.length < sender.room ? 8 : -1)
  sender.commit = () => sender.sent.push(memory.bytes[8])
  const held = new HeldFrames(sender, 1024)
  const put = (number) => {
    const at = held.reserve(1024)
    if (at < 0) return false
    held.memory.bytes[at] = number
    held.commit(at + 1000)
    held.flush()
    return true
  }
  return { sender, held, put }
}

test('a frame waits for every write before it, and for none after it', () => {
  const { sender, held, put } = setUp()
  const releases = [1, 2, 3].map((number) => {
    const release = held.hold()
    put(number)
    return release
  })
  const sentAfter = (index) => {
    releases[index]()
    held.flush()
    return [...sender.sent]
  }
  expect([sentAfter(1), sentAfter(0), sentAfter(2)]).toEqual([[], [1, 2], [1, 2, 3]])
})

test('it pushes back while the sender has no room, and then loses nothing', () => {
  const { sender, held, put } = setUp()
  sender.room = 0
  let count = 0
  while (count < 200 && put(count)) count++
  expect([count, held.takeWritable()]).toEqual([66, false])
  sender.room = Infinity
  held.flush()
  expect([sender.sent, held.takeWritable(), held.isEmpty]).toEqual([[...Array(count).keys()], true, true])
})
