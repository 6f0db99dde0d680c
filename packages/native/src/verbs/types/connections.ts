import type { CompletionQueue, Context, ProtectionDomain, QueuePair, SharedReceiveQueue } from './objects.js'
import type { Resource } from './resource.js'

/** The parent of ids. Iterating ends when it closes; leaving a loop does not close it. */
export interface EventChannel extends Resource, AsyncIterable<CmEvent> {
  createId(): CmId
  /**
   * Sleeps until there is an event, and keeps the process alive meanwhile.
   * Rejects with the signal's reason, or with EBADF once the channel is closed.
   */
  next(options?: { signal?: AbortSignal }): Promise<CmEvent>
}

/** A copy: the library has already acknowledged the event. */
export interface CmEvent {
  /** The name of the `rdma_cm_event_type` without its prefix, such as 'CONNECT_REQUEST'. */
  readonly type: string
  /** 0, a negative errno, or for REJECTED the transport's reason. */
  readonly status: number
  /** For CONNECT_REQUEST, the new connection's id, to accept or reject. */
  readonly id: CmId
  /** InfiniBand and RoCE pad it with zeros. */
  readonly privateData: Uint8Array
}

export interface SocketAddress {
  /** An IPv4 or IPv6 address, not a name. */
  host: string
  port: number
}

export interface ConnectionParameters {
  /** At most 56 bytes for `connect` and 196 for `accept`; 255 on iWARP. Default: none. */
  privateData?: Uint8Array
  /** How many reads and atomics this end may have under way. Default: 16, or the most that both ends allow. */
  initiatorDepth?: number
  /** How many of the peer's this end serves at once. Default: 16, or the most that both ends allow. */
  responderResources?: number
  /** How often an unanswered packet is sent again, from 0 to 7. `accept` ignores it. Default 7. */
  retryCount?: number
  /** How often the peer tries again when no receive is posted here, from 0 to 7. Default 7, which means for ever. */
  rnrRetryCount?: number
}

/** The operations start a step; its outcome arrives as an event. The parent of its queue pair. */
export interface CmId extends Resource {
  readonly channel: EventChannel
  /** The device that the id is bound to, once it is. A channel's ids share one context for each device. */
  readonly verbs: Context | undefined
  readonly portNumber: number | undefined
  readonly portSpace: 'tcp'
  readonly route: Readonly<{ source?: SocketAddress; destination?: SocketAddress }>
  /** Undefined again once it is closed. */
  readonly queuePair: QueuePair | undefined
  /** That of its queue pair. */
  readonly sharedReceiveQueue?: SharedReceiveQueue | undefined
  /** Port 0 picks a free one, which `route.source` shows. A wildcard or loopback address listens on every device. */
  bind(address: SocketAddress): void
  /** Each client raises CONNECT_REQUEST. `backlog` defaults to 1024. */
  listen(backlog?: number): void
  /** Raises ADDR_RESOLVED or ADDR_ERROR. `source` is an IP address of this host; `timeoutMs` defaults to 2000. */
  resolveAddress(destination: SocketAddress, options?: { source?: string; timeoutMs?: number }): void
  /** Raises ROUTE_RESOLVED or ROUTE_ERROR. `timeoutMs` defaults to 2000. */
  resolveRoute(options?: { timeoutMs?: number }): void
  createQueuePair(options: {
    protectionDomain: ProtectionDomain
    sendCompletions: CompletionQueue
    receiveCompletions: CompletionQueue
    sendDepth: number
    /** Needed, unless there is a `sharedReceiveQueue`. */
    receiveDepth?: number
    /** `receiveCompletions` sets an entry aside for each receive that it holds. */
    sharedReceiveQueue?: SharedReceiveQueue
  }): QueuePair
  /** Raises ESTABLISHED, from which on the queue pair can send, or REJECTED, UNREACHABLE or CONNECT_ERROR. */
  connect(parameters?: ConnectionParameters): void
  /** Raises ESTABLISHED or CONNECT_ERROR. The queue pair can send at once. */
  accept(parameters?: ConnectionParameters): void
  /** `privateData` holds at most 148 bytes; 255 on iWARP. */
  reject(privateData?: Uint8Array): void
  /** Flushes the queue pair, and raises DISCONNECTED at both ends. The other end answers by calling it too. */
  disconnect(): void
}
