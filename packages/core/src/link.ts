import type { PeerCertificate } from 'node:tls'
import type { ByteView } from './byte-view.js'
import type { RpcError } from './errors.js'
import type { Logger } from './logger.js'
import type { Access, Extent } from './memory/extent.js'
import type { ForeignMemory } from './memory/pool-memory.js'

/** Each link's set-up names the version, and refuses a peer of any other. */
export const protocolVersion = 2

export type Transport = 'rdma' | 'shm' | 'tcp'

/** A reliable, ordered connection. Everything above it exists once, and never asks which link it has. */
export interface Link extends LinkSender, RemoteMemory {
  readonly transport: Transport
  /** The other end, with its scheme. */
  readonly address: string
  readonly certificate: PeerCertificate | undefined
  /** The link calls its receiver only after this call has returned. An open link keeps the process alive. */
  start(receiver: LinkReceiver): void
  stats(): LinkStats
  /**
   * Stops reporting at once, delivers what is committed if the peer takes it within `lingerMs`, and frees its memory.
   * Safe from inside any callback, before `start`, twice, and after `onClose`. Never rejects.
   */
  close(lingerMs: number): Promise<void>
}

/** Frames are written in place: `reserve`, fill `sendMemory`, `commit`. No method here throws or calls the receiver. */
export interface LinkSender {
  /** The most that one `reserve` may ask for, and at least 1 KiB. */
  readonly maxFrameBytes: number
  /** Each `reserve` may replace this memory. User code never sees it. */
  readonly sendMemory: ByteView
  /**
   * Returns the offset of `bytes` of room, or -1, after which the link has flushed and `onWritable` follows (unless it
   * is closed). A reservation that is never committed costs nothing.
   */
  reserve(bytes: number): number
  /** Appends the reserved room, up to the offset `end`, to the open batch. A link may send a long batch unasked. */
  commit(end: number): void
  /** Sends the open batch, if there is one. */
  flush(): void
  /**
   * Sends the start of `bytes` as the next segment of the message in `slot`, in order with the frames. Returns how many
   * bytes it has captured. After 0, `onWritable` follows; frames may still find room meanwhile.
   */
  sendSegment(slot: number, bytes: Uint8Array): number
}

/** These methods never throw. Any of them may close the link. */
export interface LinkReceiver {
  /** One or more whole commits, back to back. The memory is valid only during the call. */
  onBatch(memory: ByteView, start: number, end: number): void
  /** The next bytes of the message in `slot`. The peer can still change them, so the receiver only copies them. */
  onSegment(slot: number, bytes: Uint8Array): void
  /** The memory for the slot's next bytes. A link may read them straight into it, and then calls `onSegment`. */
  roomFor(slot: number): Uint8Array | undefined
  onWritable(): void
  /** The link ended other than by `close`, after the last batch that arrived. It has freed itself. Called once. */
  onClose(error: RpcError): void
}

/** How the owner's link names granted memory. `addr` advances by one for each byte. */
export interface RemoteKey {
  readonly addr: bigint
  readonly rkey: number
}

export type Direction = 'read' | 'write'

/** A local `extent`, and as many bytes of the peer's memory from `offset` after `key`. */
export interface TransferRange {
  readonly key: RemoteKey
  readonly offset: number
  readonly extent: Extent
}

/** Undefined for work that was done within the call, as most is over shared memory. A failure is always a rejection. */
export type MaybePromise = Promise<void> | undefined

export interface LinkGrant extends RemoteKey {
  /**
   * Finishes once the peer cannot touch the memory, and never fails. With `peerStopped` the peer has promised to stay
   * away. Otherwise the link invalidates the key, or waits for the peer's end if it cannot. Safe to repeat, and after close.
   */
  withdraw(peerStopped: boolean): MaybePromise
}

/**
 * One-sided operations. The caller holds each extent until the operation ends, which it does only once nothing can
 * touch the extent, also when the link ends. Bounds, rights and alignment are checked by the caller, extents are never
 * empty, and any number of operations may be outstanding: the link queues what its device cannot take yet.
 */
export interface RemoteMemory {
  /** The most that the ranges of one `transfer` have together. */
  readonly chunkBytes: number
  /** How many whole chunks in one direction keep the link busy without starving its messages. */
  readonly chunksInFlight: number
  /** 'rw' allows atomics too. The key is usable by the time a frame committed after this is done arrives. */
  grant(extent: Extent, access: Access): LinkGrant | Promise<LinkGrant>
  /**
   * Grants memory that its owner has moved away, for the peer to keep beyond the end of the link. Until the peer lets go
   * or exits, `withdraw(false)` waits. Undefined if the peer cannot map the memory, and so has to read it.
   */
  grantMoved(extent: Extent): LinkGrant | Promise<LinkGrant> | undefined
  /** Maps what the peer has granted with `grantMoved`. The mapping outlives the link, the peer and its pool. */
  mapMoved(key: RemoteKey, byteLength: number, onRelease: () => void): ForeignMemory | undefined
  /**
   * Reads or writes one chunk of a transfer of `transferBytes`. Frames committed after a write is done arrive after its
   * bytes are visible.
   */
  transfer(direction: Direction, ranges: readonly TransferRange[], transferBytes: number): MaybePromise
  /** Unsigned, 64 bits. Both resolve to the old value. */
  fetchAdd(at: RemoteKey, add: bigint): Promise<bigint>
  compareSwap(at: RemoteKey, expected: bigint, next: bigint): Promise<bigint>
}

export interface LinkStats {
  /** Of batches, and of the transfers that this end started. */
  bytesSent: number
  bytesReceived: number
  /** Every SEND, ring publication or socket write, those that only return credit included. */
  sends: number
  /** How often `reserve` found no room. */
  creditStalls: number
  /** What this link alone has pinned; pools are not counted. */
  pinnedBytes: number
  /** Only for an RDMA link between hosts with several cards. Its first path comes first. */
  paths?: PathStats[]
}

/** One pair of cards that a connection uses. */
export interface PathStats {
  /** This end's. */
  device: string
  localAddress: string
  remoteAddress: string
  /** A path is idle while no large transfer needs it, and down from a failure until it has returned. */
  state: 'up' | 'idle' | 'down'
  /** Of the messages, and of the transfers that this end started. */
  bytesSent: number
  bytesReceived: number
}

export interface LinkListener {
  /** With its scheme and the port that was bound. */
  readonly address: string
  /** The IP addresses at which an RDMA listener on a wildcard host can be reached. */
  readonly hosts?: readonly string[] | undefined
  /** Links already handed over stay open. */
  close(): Promise<void>
}

/** How a thread waits for its shared-memory and RDMA links. */
export type PollMode = 'adaptive' | 'busy' | 'event'

/** Settings of the RDMA link. */
export interface RdmaOptions {
  /** The cards to use, by name, as in `['mlx5_0', 'mlx5_1']`. Default: all. */
  devices?: readonly string[]
  /** The local IP address to connect from, which keeps a client to one path. Default: chosen by the routing table. */
  sourceAddress?: string
  /** The IP type of service, 0 to 255, that selects a lossless class on RoCE. Default: the system's. */
  trafficClass?: number
  /** How long the card waits for an acknowledgement before it sends again. Default: the route's. */
  ackTimeoutMs?: number
  /** Buffers a connection has in each direction, at all times. Default: a few, and up to 24 while it is busy. */
  queueDepth?: number
  /** The size of each of those buffers. */
  bufferBytes?: number
  /** `false` grants memory through a protection domain for each connection, even on a device with memory windows. */
  windows?: boolean
  /** Whether connections share a receive queue, where the device has one. Default: where that is safe and saves memory. */
  sharedReceiveQueue?: boolean
  /** Lets the card reorder its writes to pools, which is much faster on some hosts and slower on others. Default false. */
  relaxedOrdering?: boolean
}

export interface LinkOptions {
  readonly logger: Logger
  readonly poll: PollMode
  readonly rdma: RdmaOptions
}

export interface DialOptions extends LinkOptions {
  /** The `hosts` of the RDMA listener, if its server has named them. */
  readonly hosts?: readonly string[] | undefined
  /** Carries the caller's deadline too. On abort the dial frees everything and rejects with the signal's reason. */
  readonly signal: AbortSignal
}

export interface ListenOptions extends LinkOptions {
  /** How long a peer may take to set its link up. */
  readonly setupTimeoutMs: number
  /**
   * Asked before anything is allocated for a new peer. It returns the reason for a refusal, which the dialler gets as
   * RESOURCE_EXHAUSTED where the link can say so, or else a place that the link must fill or give up, once.
   */
  admit(): Admission | string
}

export interface Admission {
  fill(link: Link): void
  giveUp(): void
}
