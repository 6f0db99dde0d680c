// A message with a captured array is too large for one frame, and its decoder copies the array out. A buffer of its own
// on either end would cost several times what the copies do, mostly in garbage collection. So the thread reuses a few.
import { ByteView } from '@rdma-rpc/core'
import { borrowAboveBytes } from '../encoding/encoding.js'

const leastBytes = 4096
const spareBytes = borrowAboveBytes + 4096
/** Once stalled connections hold them all, the others allocate. */
const mostSpares = 32

const free: ByteView[] = []
let created = 0

/** The buffer that `takeSpare` would return. It is the caller's only until other code runs. */
export function peekSpare(bytes: number): ByteView | undefined {
  if (bytes <= leastBytes || bytes > spareBytes) return undefined
  if (free.length === 0 && created < mostSpares) {
    created++
    free.push(new ByteView(Buffer.allocUnsafeSlow(spareBytes)))
  }
  return free.at(-1)
}

export function takeSpare(bytes: number): ByteView | undefined {
  return peekSpare(bytes) && free.pop()
}

/** Returns `memory` if it is the spare that was peeked at. */
export function takeIfSpare(memory: ByteView): ByteView | undefined {
  return memory === free.at(-1) ? free.pop() : undefined
}

export function giveSpare(memory: ByteView): void {
  free.push(memory)
}
