import type { Code, Logger, PoolIntake } from '@rdma-rpc/core'
import type { Peer } from '../api/peer.js'
import type { MessageSource } from '../encoding/index.js'
import type { CallerSender, HandlerSender } from '../messages/sender.js'
import type { StreamHost } from '../streams/host.js'
import type { MiddlewareChain } from './middleware.js'

export interface CallObserver {
  /** `elapsedMs` is undefined for a call that was refused, or that arrived before there was an observer. */
  onServed(method: string, code: Code | undefined, elapsedMs: number | undefined): void
}

/** Of the calls that an endpoint has made and served. */
export class CallCounts {
  calls = 0
  endedCalls = 0
  failedCalls = 0
  /** Set only while somebody watches, since it makes each call read the clock. */
  observer: CallObserver | undefined = undefined

  end(failed: boolean): void {
    this.endedCalls++
    if (failed) this.failedCalls++
  }
}

/** What a call uses of its endpoint, whichever connection it is on. */
export interface CallEndpoint {
  readonly counts: CallCounts
  readonly middleware: MiddlewareChain
  readonly settings: { readonly logger: Logger; readonly maxDepth: number }
}

/** What a call uses of its connection. */
export interface CallHost extends StreamHost {
  readonly endpoint: CallEndpoint
  readonly settings: StreamHost['settings'] & { readonly intake: PoolIntake | undefined }
  readonly peer: Peer
  readonly address: string
  readonly logger: Logger
  readonly source: MessageSource
}

export interface CallerHost extends CallHost {
  readonly sender: CallerSender
}

export interface HandlerHost extends CallHost {
  readonly sender: HandlerSender
}
