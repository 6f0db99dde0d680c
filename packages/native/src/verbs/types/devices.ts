import type { ProtectionDomain } from './memory.js'
import type { CompletionQueue } from './queues.js'
import type { Resource } from './resource.js'

export interface Device {
  readonly name: string
  /** The node GUID, as in `0002:c903:0031:78f0`. */
  readonly guid: string
  /** Undefined for a software device, and where the firmware names no node. */
  readonly numaNode: number | undefined
  /** Each call gives a context of its own, whose objects work with every id that is bound to this device. */
  open(): Context
  /**
   * Runs the calling thread, and places its allocations, on the device's node. Pages that exist already stay put.
   * `strict` forbids memory from other nodes; default false.
   */
  bindThreadToNuma(options?: { strict?: boolean }): void
}

/** The parent of protection domains and completion queues. */
export interface Context extends Resource {
  readonly device: Device
  readonly limits: Readonly<{
    /** The largest `sendDepth` and `receiveDepth`. */
    maxQueueDepth: number
    /** The most entries of a completion queue. */
    maxCompletions: number
    maxRegionBytes: number
    /** How many reads and atomics a queue pair can have under way: the largest `initiatorDepth`. */
    maxReads: number
    atomics: boolean
    /** Whether `bindWindow` works. */
    windows: boolean
  }>
  /** Their state as it is now. */
  ports(): Port[]
  createProtectionDomain(): ProtectionDomain
  /** Give it an entry for each send and receive slot of its queue pairs. The device may round the number up. */
  createCompletionQueue(entries: number): CompletionQueue
}

export interface Port {
  /** Counts from 1. */
  readonly number: number
  readonly state: 'down' | 'init' | 'armed' | 'active'
  readonly protocol: 'infiniband' | 'roce' | 'iwarp'
  /** In bytes. */
  readonly mtu: number
  /** The entries in use, written as IPv6 addresses. */
  readonly gids: readonly string[]
}
