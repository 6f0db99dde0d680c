// The messages of a call, as a protocol hands them to `calls`.
import type { ByteView, MessageBlocks, RpcError } from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'
import type { Peer } from '../api/peer.js'

/** A head with its attachments. Its memory is valid only during the call that delivers it. */
export interface ReceivedPayload {
  /** The head lies from `start` to `end`. */
  readonly memory: ByteView
  readonly start: number
  readonly end: number
  /** By index. A span's place is empty, as its block is in `blocks`. */
  readonly attachments: readonly (ArrayBuffer | undefined)[] | undefined
  readonly blocks: MessageBlocks | undefined
  /** Without the blocks. */
  readonly byteLength: number
  /** Returns a copy that stays valid. */
  copy(): ReceivedPayload
}

/** What a caller has sent beside its input. */
export interface ReceivedOptions {
  /** 0 without a deadline. */
  readonly timeoutMs: number
  /** The credit with which the streamed output starts, if it is not the connection's. */
  readonly streamWindowBytes: number | undefined
  readonly metadata: Metadata | undefined
  /** Only where the calls of one connection have different callers. */
  readonly peer?: Peer | undefined
  /** How many bytes of the message the options took. */
  readonly byteLength: number
}

export interface ReceivedFailure {
  readonly error: RpcError
  /** Whether no handler saw the call. */
  readonly neverRan: boolean
  readonly declared: DeclaredData | undefined
}

/** The data of a declared error. */
export interface DeclaredData {
  readonly reason: string
  readonly encodingId: string
  readonly schema: unknown
  readonly payload: ReceivedPayload
}

/** How a peer describes the payloads of a method that are schemas. */
export interface ReceivedSchemas {
  readonly input: unknown
  readonly output: unknown
  /** The length of the message. */
  readonly byteLength: number
}

/** `accept` opens a channel, `end` follows the last item, and `stop` says that the handler reads no more. */
export type StreamSignal = 'accept' | 'end' | 'stop'

/** One end of a call's streams. Each method returns false if the message does not fit that kind of call. */
export interface StreamReceiver {
  onItem(item: ReceivedPayload): boolean
  onSignal(signal: StreamSignal): boolean
  onCredit(bytes: number): boolean
}
