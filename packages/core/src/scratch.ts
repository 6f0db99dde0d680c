// The thread's one allocator of buffers that the library fills and reads again: a new buffer for each message would
// cost more in page faults and garbage collection than the copy into it. No user's code ever sees one.
import { AsyncResource } from 'node:async_hooks'
import { ByteView, totalBytes } from './byte-view.js'
import { setTimeout } from './timers.js'

const leastBytes = 64
const mostFreeBytes = 64 * 1024 * 1024
const mostFreeOfOneSize = 256
/** Free buffers of a size that was not taken for this long are left to the garbage collector. */
const idleMs = 1000

interface SizeClass {
  readonly free: ByteView[]
  wasUsed: boolean
}

const outsideCalls = new AsyncResource('rdma-rpc.scratch')
const sizeClasses = new Map<number, SizeClass>()
let freeBytes = 0
let isSweepDue = false

/** Returns at least `bytes` of memory with stale contents. A buffer that is never returned is collected. */
export function takeScratch(bytes: number): ByteView {
  const size = roundUp(bytes)
  const sizeClass = sizeClasses.get(size)
  const memory = sizeClass?.free.pop()
  if (sizeClass === undefined || memory === undefined) return new ByteView(Buffer.allocUnsafe(size))
  sizeClass.wasUsed = true
  freeBytes -= size
  return memory
}

/** Call it at most once for each `takeScratch`, when nothing reads or writes the memory any more. */
export function returnScratch(memory: ByteView): void {
  const size = memory.bytes.length
  const { free } = sizeClasses.get(size) ?? addSizeClass(size)
  if (free.length === mostFreeOfOneSize || freeBytes + size > mostFreeBytes) return
  free.push(memory)
  freeBytes += size
  if (!isSweepDue) sweepLater()
}

export function joinInScratch(parts: readonly Uint8Array[]): ByteView {
  const memory = takeScratch(totalBytes(parts))
  let at = 0
  for (const part of parts) {
    memory.bytes.set(part, at)
    at += part.length
  }
  return memory
}

/** There are four sizes for each doubling, so a buffer wastes a fifth of itself at most. */
function roundUp(bytes: number): number {
  if (bytes <= leastBytes) return leastBytes
  const step = 1 << (29 - Math.clz32(bytes - 1))
  return Math.ceil(bytes / step) * step
}

function addSizeClass(size: number): SizeClass {
  const sizeClass = { free: [], wasUsed: true }
  sizeClasses.set(size, sizeClass)
  return sizeClass
}

function sweepLater(): void {
  isSweepDue = true
  // A timer would otherwise keep the async context of the call that started it.
  outsideCalls.runInAsyncScope(() => setTimeout(sweep, idleMs).unref())
}

function sweep(): void {
  isSweepDue = false
  for (const [size, sizeClass] of sizeClasses) {
    if (!sizeClass.wasUsed) {
      freeBytes -= size * sizeClass.free.length
      sizeClasses.delete(size)
    }
    sizeClass.wasUsed = false
  }
  if (freeBytes > 0) sweepLater()
}
