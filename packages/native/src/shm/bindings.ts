import type { PollMode } from '@rdma-rpc/core'
import { loadAddon } from '../addon.js'
import type { MappingHandle } from '../memory/memfd-slab.js'

export type SocketHandle = { readonly kind: unique symbol }

/** The functions of addon/shm, where each is described. */
export interface ShmBindings {
  socketListen(name: string): SocketHandle
  socketConnect(name: string): SocketHandle
  socketAccept(listener: SocketHandle): SocketHandle | undefined
  socketPeer(socket: SocketHandle): { uid: number; pid: number }
  /** False when the socket is full. `attachment` is a descriptor or -1. */
  socketSend(socket: SocketHandle, bytes: Uint8Array, attachment: number): boolean
  /** Empty at the end of the connection. */
  socketReceive(socket: SocketHandle): Buffer | undefined
  /** The descriptor that came with the last packet, now the caller's, or -1. */
  socketTakeAttachment(socket: SocketHandle): number
  socketSetListener(socket: SocketHandle, onReady: () => void): void
  socketWatch(socket: SocketHandle, readable: boolean, writable: boolean): void
  socketUnref(socket: SocketHandle): void
  socketShutdown(socket: SocketHandle): void
  socketClose(socket: SocketHandle): void

  channelOpen(
    socket: SocketHandle,
    memory: MappingHandle,
    isListener: boolean,
    poll: PollMode,
    window: Uint32Array,
    inbox: Uint8Array,
  ): number
  /** A batch lies in the inbox, unless it comes with its offset in the incoming ring. */
  channelStart(
    id: number,
    onBatch: (length: number, offset?: number) => void,
    onWritable: () => void,
    onCorrupt: () => void,
  ): void
  channelPublish(id: number, end: number): void
  channelMakeRoom(id: number, bytes: number): boolean
  channelStopPolling(id: number): void
  channelTake(id: number): number
  channelClose(id: number): void

  mappingRead(mapping: MappingHandle, offset: bigint, into: Uint8Array, isStreaming: boolean): void
  mappingWrite(mapping: MappingHandle, offset: bigint, from: Uint8Array, isStreaming: boolean): void
  mappingCopyRanges(from: MappingHandle, to: MappingHandle, ranges: Float64Array): void
  mappingFetchAdd(mapping: MappingHandle, offset: bigint, add: bigint): bigint
  mappingCompareSwap(mapping: MappingHandle, offset: bigint, expected: bigint, next: bigint): bigint
}

export const bindings = (): ShmBindings => loadAddon<ShmBindings>()
