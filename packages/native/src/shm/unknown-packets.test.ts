// The room that docs/protocol/shm.md leaves a later release in the set-up.
import { expect, onTestFinished, test } from 'vitest'
import { MemfdSlab } from '../memory/memfd-slab.js'
import { bindings } from './bindings.js'
import { acceptByHand, countDescriptors, listen, send } from './links.fixture.js'
import { socketName } from './protocol.js'

const native = bindings()
const welcome = Buffer.from('01000000020000000000000000000000', 'hex')
const unknown = Buffer.alloc(16, 9)

/** Answers one dial with `packets`. Each carries memory of its own, and `memory` is that of the last. */
function answer(packets) {
  const { dialling, socket } = acceptByHand()
  const slabs = packets.map(() => MemfdSlab.create(528_384))
  for (const [index, packet] of packets.entries()) native.socketSend(socket, packet, slabs[index].fd)
  const free = () => {
    native.socketClose(socket)
    for (const slab of slabs) slab.close()
  }
  return { dialling, memory: Buffer.from(slabs.at(-1).bytes().buffer), free }
}

test.each([
  ['a welcome of 1,024 bytes', [Buffer.concat([welcome, Buffer.alloc(1008, 0xff)])]],
  ['unknown packets before the welcome', [unknown, Buffer.alloc(1024, 0xff), welcome]],
])('a dialler accepts %s, and keeps no descriptor of them', async (_, packets) => {
  const before = countDescriptors()
  const { dialling, memory, free } = answer(packets)
  const link = await dialling
  send(link, 'hi')
  expect(memory.toString('latin1', 266_240, 266_250)).toBe('\x02\0\0\0\0\0\0\0hi')
  free()
  await link.close(0)
  expect(countDescriptors()).toBe(before)
})

test('an unknown packet of under 16 bytes fails the dial', async () => {
  const { dialling, free } = answer([unknown.subarray(1), welcome])
  await expect(dialling).rejects.toThrow('a packet of 15 bytes')
  free()
})

test("a listener ignores a dialler's unknown packet", async () => {
  const { name, links } = await listen()
  const socket = native.socketConnect(socketName(name))
  onTestFinished(() => native.socketClose(socket))
  native.socketWatch(socket, false, false)
  await expect.poll(() => links.length).toBe(1)
  const closed = new Promise((onClose) => links[0].start({ onBatch() {}, onWritable() {}, onClose }))
  // Packets keep their order, so the link has outlived the first if it ends at the second.
  native.socketSend(socket, unknown, -1)
  native.socketSend(socket, unknown.subarray(1), -1)
  expect((await closed).message).toMatch('a packet of 15 bytes')
})
