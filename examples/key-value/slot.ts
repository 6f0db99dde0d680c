// The table's layout: open addressing over slots of one size.
//
//   0        4            6             8
//   | CRC-32 | key length | text length | key | text | zeros |
//
// A one-sided read can overlap a write. A version number would not always show that, since a card may fetch a slot's
// bytes in any order; a checksum of the rest of the slot does.
import { crc32 } from 'node:zlib'

export const SLOT_BYTES = 256
const KEY_LENGTH_AT = 4
const TEXT_LENGTH_AT = 6
const KEY_AT = 8
const MAX_PROBES = 16

export const MAX_ENTRY_BYTES = SLOT_BYTES - KEY_AT

/** An empty key marks a free slot. */
export interface Entry {
  key: string
  text: string
}

/** Where a key may be, in the order in which to look. It is in no slot after a free one. */
export function* offsetsOf(key: string, tableBytes: number): Iterable<number> {
  const home = crc32(key)
  for (let probe = 0; probe < MAX_PROBES; probe++) yield ((home + probe) * SLOT_BYTES) % tableBytes
}

export function encodeSlot({ key, text }: Entry): Buffer {
  const slot = Buffer.alloc(SLOT_BYTES)
  const keyLength = slot.write(key, KEY_AT)
  slot.writeUInt16LE(keyLength, KEY_LENGTH_AT)
  slot.writeUInt16LE(slot.write(text, KEY_AT + keyLength), TEXT_LENGTH_AT)
  slot.writeUInt32LE(crc32(slot.subarray(KEY_LENGTH_AT)))
  return slot
}

/** Undefined if the slot is torn. */
export function decodeSlot(bytes: Uint8Array): Entry | undefined {
  const slot = Buffer.from(bytes.buffer, bytes.byteOffset, SLOT_BYTES)
  if (slot.readUInt32LE() !== crc32(slot.subarray(KEY_LENGTH_AT))) return undefined
  const textAt = KEY_AT + slot.readUInt16LE(KEY_LENGTH_AT)
  const end = textAt + slot.readUInt16LE(TEXT_LENGTH_AT)
  return { key: slot.toString('utf8', KEY_AT, textAt), text: slot.toString('utf8', textAt, end) }
}
