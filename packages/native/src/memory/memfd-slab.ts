import { constants } from 'node:buffer'
import {
  type BlockMemory,
  type CloseListener,
  CloseListeners,
  type Extent,
  formatBytes,
  isOutOfDescriptors,
  messageOf,
  protocolError,
  RpcError,
  type Slab,
} from '@rdma-rpc/core'
import { isSystemError, loadAddon } from '../addon.js'

/** What `Mapping::From` takes in C++. */
export type MappingHandle = { readonly kind: unique symbol }

interface Mapped {
  readonly mapping: MappingHandle
  readonly fd: number
}

interface MappingBindings {
  createMapping(bytes: number, hugePages: boolean, numaNode: number): Mapped
  createPrivateMapping(bytes: number): Mapped
  adoptMapping(fd: number, bytes: number): Mapped
  closeMappingDescriptor(mapping: MappingHandle): void
  /** A promise for a large mapping, which is freed on the thread pool. */
  closeMapping(mapping: MappingHandle): Promise<void> | undefined
  createMappedBuffer(mapping: MappingHandle, offset: number, bytes: number, onUnreachable?: () => void): ArrayBuffer
  detachMappedBuffer(mapping: MappingHandle, buffer: ArrayBuffer): boolean
}

export interface Placement {
  readonly hugePages?: boolean | undefined
  readonly numaNode?: number | undefined
}

const addon = (): MappingBindings => loadAddon<MappingBindings>()

/** Sealed memfd memory, which a device can register and another process can map. No view of it can ever fault. */
export class MemfdSlab implements Slab {
  readonly mapping: MappingHandle
  /** Owned by the slab; -1 once it is closed. */
  fd: number
  private readonly closeListeners = new CloseListeners()
  private whole: ArrayBuffer | undefined = undefined

  /** The memory starts zeroed, and becomes resident as it is touched. */
  static create(byteLength: number, { hugePages = false, numaNode }: Placement = {}): MemfdSlab {
    const bindings = addon()
    try {
      return new MemfdSlab(bindings.createMapping(byteLength, hugePages, numaNode ?? -1), byteLength)
    } catch (cause) {
      throw isSystemError(cause) && cause.syscall === 'mbind'
        ? cannotPlace(numaNode, cause.code, cause)
        : cannotMap(byteLength, cause)
    }
  }

  /** For memory that only this process and its devices use. It costs no descriptor: `fd` is -1. */
  static createPrivate(byteLength: number): MemfdSlab {
    const bindings = addon()
    try {
      return new MemfdSlab(bindings.createPrivateMapping(byteLength), byteLength)
    } catch (cause) {
      throw cannotMap(byteLength, cause)
    }
  }

  /** Maps a descriptor that a peer sent, once its seals and size are checked. It owns `fd`, also if it throws. */
  static adopt(fd: number, byteLength: number): MemfdSlab {
    const bindings = addon()
    try {
      return new MemfdSlab(bindings.adoptMapping(fd, byteLength), byteLength)
    } catch (cause) {
      throw isSystemError(cause) && cause.code === 'ENOMEM'
        ? cannotMap(byteLength, cause)
        : protocolError(`its shared memory cannot be mapped (${messageOf(cause)})`)
    }
  }

  private constructor(
    { mapping, fd }: Mapped,
    readonly byteLength: number,
  ) {
    this.mapping = mapping
    this.fd = fd
  }

  /** The library's own view, never for user code. Once the slab and its native owners are closed it shows zeros. */
  bytes(offset = 0, byteLength = this.byteLength - offset): Uint8Array {
    if (this.byteLength > constants.MAX_LENGTH) {
      return new Uint8Array(addon().createMappedBuffer(this.mapping, offset, byteLength))
    }
    this.whole ??= addon().createMappedBuffer(this.mapping, 0, this.byteLength)
    return new Uint8Array(this.whole, offset, byteLength)
  }

  /** For a slab that is no pool, and so has no blocks to hold. */
  extent(offset = 0, byteLength = this.byteLength): Extent {
    const slice = (start: number, length: number): Extent => this.extent(offset + start, length)
    return { slab: this, offset, byteLength, slice, bytes: () => this.bytes(offset, byteLength) }
  }

  /** A range whose ArrayBuffer user code may get. Detach it before the slab closes. */
  memoryFor(offset: number, byteLength: number): BlockMemory {
    return new MappedBlock(this, offset, byteLength)
  }

  onClose(listener: CloseListener): () => void {
    return this.closeListeners.add(listener)
  }

  /** For a slab that no further process will map. The memory stays. */
  closeDescriptor(): void {
    if (this.fd === -1) return
    this.fd = -1
    addon().closeMappingDescriptor(this.mapping)
  }

  /**
   * The memory goes once native code has let go of it too. A small slab that no listener delays is closed within the
   * call. Safe to repeat.
   */
  async close(): Promise<void> {
    try {
      const delays = this.closeListeners.run()
      if (delays.length > 0) await Promise.all(delays)
    } finally {
      this.whole = undefined
      this.fd = -1
      await addon().closeMapping(this.mapping)
    }
  }
}

class MappedBlock implements BlockMemory {
  constructor(
    private readonly slab: MemfdSlab,
    private readonly offset: number,
    private readonly byteLength: number,
  ) {}

  bytes(start: number, byteLength: number): Uint8Array {
    return this.slab.bytes(this.offset + start, byteLength)
  }

  createUserBuffer(onUnreachable: () => void): ArrayBuffer {
    return addon().createMappedBuffer(this.slab.mapping, this.offset, this.byteLength, onUnreachable)
  }

  detachUserBuffer(buffer: ArrayBuffer): boolean {
    return addon().detachMappedBuffer(this.slab.mapping, buffer)
  }
}

function cannotPlace(node: number | undefined, code: string, cause: Error): RpcError {
  const doing = `Cannot place memory on NUMA node ${node}`
  if (code === 'EPERM') {
    const remedy = 'Give the container the SYS_NICE capability, or leave numaNode out.'
    return new RpcError('PERMISSION_DENIED', `${doing}: this process may not (${cause.message}). ${remedy}`, { cause })
  }
  return new RpcError(
    'INVALID_ARGUMENT',
    `${doing}: this process has no such node (${cause.message}). Choose one of Mems_allowed_list in /proc/self/status.`,
    { cause },
  )
}

function cannotMap(byteLength: number, cause: unknown): RpcError {
  const remedy = isOutOfDescriptors(cause)
    ? 'Raise the limit on open files with `ulimit -n`'
    : 'Ask for less, or raise the limits that `ulimit -v` and `ulimit -f` show'
  const message = `Cannot map ${formatBytes(byteLength)} of memory (${messageOf(cause)}). ${remedy}.`
  return new RpcError('RESOURCE_EXHAUSTED', message, { cause })
}
