import type { RpcError } from '@rdma-rpc/core'
import type { MethodSpec } from '../contract/method-spec.js'
import type { Caller } from './caller.js'
import type { CallEndpoint } from './host.js'

/** A call that waits for a server with room. */
export interface WaitingCall {
  readonly spec: MethodSpec
  readonly home: object | undefined
  readonly byteLength: number
  readonly isRetry: boolean
  /** Sends the call at once. Without a connection, it is treated as a new call that finds no server. */
  resume(caller: Caller | undefined): void
}

/** Chooses the connection for each call of a client. */
export interface Router {
  readonly endpoint: CallEndpoint
  readonly retries: number
  /** Whether an argument is encoded before `pick`: to be sent again, or to show the regions that decide the choice. */
  readonly needsEncoded: boolean
  /** `home` is the sender of a region that the call carries: its connection is chosen if it is one of this router's. */
  pick(spec: MethodSpec, home?: object): Caller | undefined
  /** For when `pick` has nothing: whether the reason is that the servers have no room. */
  isFull?(spec: MethodSpec, home?: object): boolean
  /** For when it `isFull`. Returns how to stop waiting, and throws if too many calls wait. */
  waitForRoom?(call: WaitingCall): () => void
  /** For when `pick` has nothing: looks for servers that have come back. Returns how long a call should wait for that. */
  recheck?(): number
  /** Why `pick` has nothing. */
  unavailable(spec: MethodSpec): RpcError
  /**
   * Calls the listener once, when `pick` may have something or never will. Returns how to stop waiting, or undefined
   * if waiting is futile.
   */
  whenChanged(listener: () => void): (() => void) | undefined
}
