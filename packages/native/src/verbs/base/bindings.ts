import { type HostPort, RpcError } from '@rdma-rpc/core'
import { type Addon, loadAddon } from '../../addon.js'
import type { MappingHandle } from '../../memory/memfd-slab.js'
import type { CmEvent } from '../types/connections.js'
import type { Context, Port } from '../types/objects.js'

declare const kind: unique symbol
/** A native object. A child keeps its parents from the collector, and closing a parent closes its children first. */
export type VerbsHandle<Kind extends string = string> = { readonly [kind]: Kind }
export type ContextHandle = VerbsHandle<'context'>
export type DomainHandle = VerbsHandle<'domain'>
export type RegionHandle = VerbsHandle<'region'>
export type WindowHandle = VerbsHandle<'window'>
export type CompletionQueueHandle = VerbsHandle<'completion queue'>
export type QueuePairHandle = VerbsHandle<'queue pair'>
export type SharedReceiveQueueHandle = VerbsHandle<'shared receive queue'>
export type EventChannelHandle = VerbsHandle<'event channel'>
export type IdHandle = VerbsHandle<'id'>

/** In the order of `Operation` in addon/core/verbs/work-request.h. */
export const Operation = {
  send: 0,
  receive: 1,
  read: 2,
  write: 3,
  fetchAdd: 4,
  compareSwap: 5,
  bind: 6,
  invalidate: 7,
} as const
export type Operation = (typeof Operation)[keyof typeof Operation]

/** `ibv_access_flags`. */
export const AccessFlag = { localWrite: 1, remoteWrite: 2, remoteRead: 4, remoteAtomic: 8, bindWindows: 16 } as const
/** Apart from the rights, since it is none. A device or kernel that lacks it ignores it. */
export const relaxedOrderingFlag = 1 << 20

/** 'infiniband' includes RoCE. A device of 'other', such as AWS EFA, has no RC queue pairs. */
export type DeviceTransport = 'infiniband' | 'iwarp' | 'other'

export interface NativeDevice {
  readonly name: string
  readonly guid: bigint
  readonly transport: DeviceTransport
  readonly sysfsPath: string
}

export interface DeviceAttributes extends Required<Context['limits']> {
  readonly name: string
  /** The same for every context and id of a device while any is open, and different for one that has come back. */
  readonly key: number
  readonly transport: DeviceTransport
  readonly firmware: string
  readonly vendorId: number
  readonly portCount: number
  /** How many READs and atomics of its peer a queue pair can serve at once. */
  readonly maxServedReads: number
}

export interface PortAttributes extends Omit<Port, 'gids'> {
  readonly maxMessageBytes: number
  readonly gidTableLength: number
}

export interface AsyncEvent {
  /** The name of the `ibv_event_type` without its prefix, or 'OTHER' for one that nothing here handles. */
  readonly type: string
  /** The `serial` of the queue, or 0. */
  readonly subject: number
}

export interface NativeRegion {
  readonly handle: RegionHandle
  readonly addr: bigint
  readonly kernelHandle: number
  readonly lkey: number
  readonly rkey: number
}

export interface NativeCompletion {
  readonly id: number
  /** An `ibv_wc_status`, which `statusName` spells out. */
  readonly status: number
  readonly byteLength: number
  /** Its serial. */
  readonly queuePair: number
}

export interface NativeQueuePair {
  readonly handle: QueuePairHandle
  readonly serial: number
  readonly number: number
  /** A SEND or WRITE up to this long is copied as it is posted. */
  readonly inlineBytes: number
}

export interface NativeCmEvent extends Omit<CmEvent, 'id'> {
  /** Of the id that it concerns; for CONNECT_REQUEST, of the listener. */
  readonly serial: number
  /** The new id of a CONNECT_REQUEST. It is a child of the channel, not of the listener. */
  readonly request: IdHandle | undefined
  /** The most that this end may pass to `accept`. */
  readonly initiatorDepth: number
  readonly responderResources: number
}

export interface IdAttributes {
  readonly source: HostPort | undefined
  readonly destination: HostPort | undefined
  readonly device?: { readonly name: string; readonly key: number; readonly portNumber: number }
}

type Registration = [domain: DomainHandle, mapping: MappingHandle, offset: number, length: number, access: number]
/** It gets as much of `inlineBytes` as the device allows. `receives` is a depth, or the queue to share. */
type QueuePairPlan = [
  id: IdHandle,
  domain: DomainHandle,
  sendCompletions: CompletionQueueHandle,
  receiveCompletions: CompletionQueueHandle,
  sendDepth: number,
  receives: number | SharedReceiveQueueHandle,
  inlineBytes: number,
]
type Establishment = [
  id: IdHandle,
  privateData: Uint8Array,
  initiatorDepth: number,
  responderResources: number,
  retryCount: number,
  rnrRetryCount: number,
]

/** A failure throws a SystemError whose `syscall` is the verb: EBADF for a closed object, 'dlopen' without rdma-core. */
export interface Verbs {
  /**
   * Returns the serials of all that it closed, children first. Safe to repeat. Requests still posted on a region that
   * closes fail. A queue pair's completions so far can still be polled, and its other requests never complete.
   */
  close(object: VerbsHandle): number[]
  /** Makes `child` close with one more object. */
  addParent(child: VerbsHandle, parent: VerbsHandle): void
  /** It is unique in the process, and names the object in events. */
  serialOf(object: VerbsHandle): number
  isOpen(object: VerbsHandle): boolean
  /** Calls `listener` while there are events to take, or once after arming. It is held until `unwatch` or `close`. */
  watch(
    object: ContextHandle | CompletionQueueHandle | EventChannelHandle,
    listener: () => void,
    keepAlive: boolean,
  ): void
  unwatch(object: ContextHandle | CompletionQueueHandle | EventChannelHandle): void

  listDevices(): NativeDevice[]
  /** Lets librdmacm close the contexts of removed devices that nothing uses any more. */
  forgetRemovedDevices(): void
  /** Has librdmacm open every device, on the thread pool. Otherwise its first use of one does so. */
  loadDevices(): Promise<void>
  /** Each call gives a context of its own, which works with every id of that device. */
  openDevice(nameOrBoundId: string | IdHandle): ContextHandle
  queryDevice(context: ContextHandle): DeviceAttributes
  queryPort(context: ContextHandle, port: number): PortAttributes
  /** Undefined for an empty entry. */
  queryGid(context: ContextHandle, port: number, index: number): string | undefined
  /** Those since the context was first watched. Close it on DEVICE_FATAL. */
  takeAsyncEvents(context: ContextHandle): AsyncEvent[]

  createProtectionDomain(context: ContextHandle): DomainHandle
  /** Blocks while the pages are pinned, so it is for small ranges. */
  registerNow(...registration: Registration): NativeRegion
  registerInBackground(...registration: Registration): Promise<NativeRegion>
  /** Closes the region at once; the device may touch its memory until this resolves. */
  deregisterInBackground(region: RegionHandle): Promise<void>
  /** A child of the queue pair, and of the region that it was last bound to. Closing it revokes it at once. */
  createWindow(queuePair: QueuePairHandle): { handle: WindowHandle; kernelHandle: number; rkey: number }
  /** Returns the new rkey. Like `postInvalidate` it takes a slot of the send queue, and completes. */
  postBind(
    window: WindowHandle,
    id: number,
    region: RegionHandle,
    offset: number,
    length: number,
    access: number,
  ): number
  postInvalidate(window: WindowHandle, id: number): void

  createCompletionQueue(context: ContextHandle, entries: number): { handle: CompletionQueueHandle; entries: number }
  /** At most 32, and none only if the queue is empty. */
  pollCompletions(queue: CompletionQueueHandle): NativeCompletion[]
  /** Makes the next completion call the watcher. Poll afterwards, for those that came before. */
  armCompletions(queue: CompletionQueueHandle): void
  /**
   * Hands the queue to the thread's poller, and keeps the process alive until it closes. The records are laid out in
   * addon/verbs/completion-poller.h.
   */
  startPolling(
    queue: CompletionQueueHandle,
    poll: string,
    records: Uint32Array,
    onRecords: (count: number) => void,
  ): void
  /** Polls once, in place of the poller. Returns the number of records, which is 0 for a closed queue. */
  fillRecords(queue: CompletionQueueHandle): number
  createSharedReceiveQueue(domain: DomainHandle, depth: number): SharedReceiveQueueHandle
  /** Asks for one SRQ_LIMIT_REACHED, when a message leaves fewer than `limit` receives. */
  setReceiveLimit(queue: SharedReceiveQueueHandle, limit: number): void
  createQueuePair(...plan: QueuePairPlan): NativeQueuePair
  createQueuePairInBackground(...plan: QueuePairPlan): Promise<NativeQueuePair>
  /** A signalled request, which holds its region until it is polled. A full queue throws ENOMEM. */
  post(
    queue: QueuePairHandle | SharedReceiveQueueHandle,
    operation: Operation,
    id: number,
    region: RegionHandle,
    offset: number,
    length: number,
    addr?: bigint,
    rkey?: number,
    addOrExpected?: bigint,
    swap?: bigint,
  ): void
  /** Its result posts the requests in `words`, which are laid out in addon/verbs/bindings/post-bindings.cc. */
  createPoster(queuePair: QueuePairHandle, words: Uint32Array): () => void

  createEventChannel(): EventChannelHandle
  takeCmEvent(channel: EventChannelHandle): NativeCmEvent | undefined
  createId(channel: EventChannelHandle): IdHandle
  queryId(id: IdHandle): IdAttributes
  setTrafficClass(id: IdHandle, typeOfService: number): void
  /** The timeout is 4.096 µs times two to the `exponent`. */
  setAckTimeout(id: IdHandle, exponent: number): void
  bind(id: IdHandle, ip: string, port: number): void
  listen(id: IdHandle, backlog: number): void
  resolveAddress(id: IdHandle, ip: string, port: number, sourceIp: string | undefined, timeoutMs: number): void
  resolveRoute(id: IdHandle, timeoutMs: number): void
  resolveRouteInBackground(id: IdHandle, timeoutMs: number): Promise<void>
  connect(...establishment: Establishment): void
  accept(...establishment: Establishment): void
  reject(id: IdHandle, privateData: Uint8Array): void
  disconnect(id: IdHandle): void
}

/** Throws UNAVAILABLE where there is no addon, or it was built without verbs. */
export function verbs(): Verbs {
  const bindings = loadAddon<Verbs | Addon>()
  if ('listDevices' in bindings) return bindings as Verbs
  throw new RpcError(
    'UNAVAILABLE',
    'Cannot use RDMA: the addon was built without the headers of rdma-core. ' +
      'Install libibverbs-dev and librdmacm-dev (or rdma-core-devel), and build rdma-rpc again.',
  )
}

const statusNames = `SUCCESS LOC_LEN_ERR LOC_QP_OP_ERR LOC_EEC_OP_ERR LOC_PROT_ERR WR_FLUSH_ERR MW_BIND_ERR BAD_RESP_ERR
  LOC_ACCESS_ERR REM_INV_REQ_ERR REM_ACCESS_ERR REM_OP_ERR RETRY_EXC_ERR RNR_RETRY_EXC_ERR LOC_RDD_VIOL_ERR
  REM_INV_RD_REQ_ERR REM_ABORT_ERR INV_EECN_ERR INV_EEC_STATE_ERR FATAL_ERR RESP_TIMEOUT_ERR GENERAL_ERR`.split(/\s+/)

/** The name of an `ibv_wc_status` without its prefix. */
export function statusName(status: number): string {
  return statusNames[status] ?? `STATUS_${status}`
}
