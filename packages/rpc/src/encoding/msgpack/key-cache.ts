import type { ByteView } from '@rdma-rpc/core'
import { isOrdinaryKey } from '../record-builder.js'
import { readUtf8 } from './strings.js'

const slotBits = 10
const wordsPerKey = 8
const maxKeyBytes = 4 * wordsPerKey - 1

// A slot holds a key's bytes, padded with zeros, in words, and the key as an interned string.
const words = new Int32Array(wordsPerKey << slotBits)
const lengths = new Int8Array(1 << slotBits).fill(-1)
const keys = new Array<string | undefined>(1 << slotBits).fill(undefined)

/** Undefined unless the key is safe to assign. */
export function keyInSlot(slot: number): string | undefined {
  return keys[slot]
}

/**
 * Finds an object's key, or returns -1 for one that the cache cannot hold. Messages repeat their keys, and a string that
 * V8 has seen as a key needs no lookup to be one again.
 */
export function slotOfKey(memory: ByteView, start: number, end: number): number {
  const length = end - start
  if (length > maxKeyBytes || end + 4 > memory.bytes.length) return -1
  const { view } = memory
  const whole = length >> 2
  const last = view.getInt32(start + 4 * whole, true) & ((1 << (8 * (length & 3))) - 1)
  let hash = last ^ length
  for (let index = 0; index < whole; index++) hash = Math.imul(hash, 31) ^ view.getInt32(start + 4 * index, true)
  const slot = Math.imul(hash, 0x9e3779b1) >>> (32 - slotBits)
  const base = slot * wordsPerKey
  if (lengths[slot] !== length || words[base + whole] !== last) return remember(memory, start, length, slot)
  for (let index = 0; index < whole; index++) {
    if (words[base + index] !== view.getInt32(start + 4 * index, true)) return remember(memory, start, length, slot)
  }
  return slot
}

const slotBytes = Buffer.from(words.buffer)

// The string is made from the slot, not from the message: a peer that changes shared memory between two reads could
// otherwise plant a wrong key for every other connection.
function remember({ bytes }: ByteView, start: number, length: number, slot: number): number {
  const base = 4 * wordsPerKey * slot
  // The slot matches nothing until it is whole, even if the stack runs out meanwhile.
  lengths[slot] = -1
  for (let index = 0; index <= maxKeyBytes; index++) {
    slotBytes[base + index] = index < length ? (bytes[start + index] as number) : 0
  }
  const key = readUtf8(slotBytes, base, base + length)
  keys[slot] = isOrdinaryKey(key) ? key : undefined
  lengths[slot] = length
  return slot
}
