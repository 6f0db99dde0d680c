// Cost is counted in bytes allocated, which does not depend on how busy the machine is.
import assert from 'node:assert'
import { GCProfiler, getHeapStatistics, setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { ByteView } from '@rdma-rpc/core'
import type { Encoding } from './encoding.js'
import { decodeFrom, outcome } from './wire.fixture.js'

/** As docs/errors-and-limits.md states. */
export const heapBytesPerByte = 128
/** An error with its stack, and what V8 allocates as it learns. */
const fixedBytes = 8192

setFlagsFromString('--expose-gc')
const gc: () => void = runInNewContext('gc')

/** Another thread frees dead buffers, and the second collection waits for it. */
function collectGarbage(): void {
  gc()
  gc()
}

const heapUsed = () => getHeapStatistics().used_heap_size

/** All that `run` allocates on the heap, garbage included. */
function allocatedBy(run: () => unknown): number {
  const profiler = new GCProfiler()
  profiler.start()
  const before = heapUsed()
  run()
  let bytes = heapUsed() - before
  for (const { beforeGC, afterGC } of profiler.stop().statistics) {
    bytes += beforeGC.heapStatistics.usedHeapSize - afterGC.heapStatistics.usedHeapSize
  }
  return bytes
}

/** The heap that the result of `make` keeps alive. */
export function retainedBy(make: () => unknown): number {
  collectGarbage()
  const before = heapUsed() + process.memoryUsage().external
  const kept = [make()]
  collectGarbage()
  const bytes = heapUsed() + process.memoryUsage().external - before
  kept.pop()
  return bytes
}

/** Whether the message is taken or refused. The least of a few tries counts, since compiling allocates too. */
export function assertProportionate(encoding: Pick<Encoding, 'read'>, message: Uint8Array): void {
  const memory = new ByteView(message)
  const read = () => outcome(() => decodeFrom(encoding, memory, message.length))
  // Tables that grow leave their earlier sizes behind as garbage.
  const limit = fixedBytes + 3 * heapBytesPerByte * message.length
  let bytes = Number.POSITIVE_INFINITY
  for (let tries = 0; tries < 8 && bytes > limit; tries++) bytes = allocatedBy(read)
  assert(bytes <= limit, `Decoding ${message.length} bytes allocated ${bytes}`)
}
