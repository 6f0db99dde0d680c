import { ByteView } from '@rdma-rpc/core'
import { copyRange } from '../encoding/binary.js'
import type { Encoded } from '../messages/encoded.js'
import type { EncodedOptions } from '../messages/sender.js'

/** Fields before a user's payload: their length as a u32, their map, and zeros up to a multiple of 8. */
export interface Prefix extends EncodedOptions {
  /** At least the room that `write` needs. */
  readonly maxBytes: number
  /** Returns where the payload begins. It runs no user's code, and writes the same each time. */
  write(memory: ByteView, start: number): number
}

export const mapOffset = 4

export function prefixBytesFor(mapBytes: number): number {
  return (mapOffset + mapBytes + 7) & ~7
}

/** `closePrefix` clears this much behind the map, whatever its padding takes. */
export const paddingRoom = 8

/** Completes a prefix whose map has been written, and returns where the payload begins. */
export function closePrefix({ view }: ByteView, start: number, mapEnd: number): number {
  const mapBytes = mapEnd - start - mapOffset
  view.setUint32(start, mapBytes, true)
  view.setFloat64(mapEnd, 0)
  return start + prefixBytesFor(mapBytes)
}

/** For fields that are encoded already. */
export class EncodedPrefix implements Prefix {
  readonly maxBytes: number

  constructor(private readonly map: Encoded) {
    this.maxBytes = mapOffset + map.headBytes + paddingRoom
  }

  measure(): number {
    return prefixBytesFor(this.map.headBytes)
  }

  write(memory: ByteView, start: number): number {
    const { map } = this
    copyRange(map.memory, 0, map.headBytes, memory, start + mapOffset)
    return closePrefix(memory, start, start + mapOffset + map.headBytes)
  }
}

/** For a message that has to wait. */
export function capturePrefix(prefix: Prefix): Uint8Array {
  const memory = new ByteView(Buffer.allocUnsafe(prefix.maxBytes))
  return memory.bytes.subarray(0, prefix.write(memory, 0))
}
