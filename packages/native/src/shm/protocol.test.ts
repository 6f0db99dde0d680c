import { expect, test } from 'vitest'
import { decodePacket, encodePacket, sharedBytes, socketName } from './protocol.js'

test.each([
  [{ kind: 'welcome', version: 2 }, '01000000 02000000 0000000000000000'],
  [{ kind: 'refusal', reason: 'né' }, '02000000 00000000 0000000000000000 6ec3a9'],
  [{ kind: 'pool', id: 0x0102, byteLength: 2 ** 32 + 3 }, '03000000 02010000 0300000001000000'],
  [{ kind: 'poolClosed', id: 7 }, '04000000 07000000 0000000000000000'],
])('%j has the bytes that the protocol specifies', (packet, hex) => {
  const bytes = Buffer.from(hex.replaceAll(' ', ''), 'hex')
  expect([encodePacket(packet), decodePacket(bytes)]).toEqual([bytes, packet])
})

test('a packet of a later kind is ignored', () => {
  expect(decodePacket(Buffer.alloc(16, 9))).toBeUndefined()
})

test('the socket and the memory have the name and size that the protocol specifies', () => {
  expect([socketName('feed'), sharedBytes]).toEqual(['rdma-rpc/feed', 528_384])
})
