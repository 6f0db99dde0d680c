import { formatBytes, messageOf, RpcError } from '../errors.js'
import type { CloseListener } from './extent.js'
import { type BlockMemory, CloseListeners, type PoolMemory } from './pool-memory.js'

/** A pool's memory without the addon. Offsets serve only to count what is used: every block has a buffer of its own. */
export class HeapMemory implements PoolMemory {
  readonly recycles = false
  private readonly closeListeners = new CloseListeners()

  constructor(readonly byteLength: number) {}

  memoryFor(_offset: number, byteLength: number): BlockMemory {
    try {
      return new HeapBlock(new ArrayBuffer(byteLength))
    } catch (cause) {
      const message = `Cannot allocate ${formatBytes(byteLength)}: ${messageOf(cause)}. Free memory, or use smaller blocks.`
      throw new RpcError('RESOURCE_EXHAUSTED', message, { cause })
    }
  }

  /** Without the addon there is no device to register with. */
  async register(): Promise<void> {}

  onClose(listener: CloseListener): () => void {
    return this.closeListeners.add(listener)
  }

  async close(): Promise<void> {
    await Promise.all(this.closeListeners.run())
  }
}

class HeapBlock implements BlockMemory {
  constructor(private buffer: ArrayBuffer) {}

  bytes(start: number, byteLength: number): Uint8Array {
    if (this.buffer.byteLength === 0) throw bufferMoved()
    return new Uint8Array(this.buffer, start, byteLength)
  }

  createUserBuffer(): ArrayBuffer {
    return this.buffer
  }

  /** The bytes move to a buffer that only the library has, since a transfer may still need them. */
  detachUserBuffer(buffer: ArrayBuffer): boolean {
    try {
      if (buffer.byteLength > 0) this.buffer = structuredClone(buffer, { transfer: [buffer] })
    } catch {
      // User code marked the buffer as untransferable. It may keep it: no other block will ever share it.
    }
    return true
  }
}

export function bufferMoved(): RpcError {
  return new RpcError(
    'FAILED_PRECONDITION',
    "Cannot use the block: its ArrayBuffer was transferred or detached. Pass on a copy of a block's view, never its buffer.",
  )
}
