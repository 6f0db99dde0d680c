import { type Frame, FrameFlag, FrameType, type Span } from '@rdma-rpc/core'
import { IncomingSpans, type SpanHost } from '../memory/incoming-spans.js'
import { IncomingStaging, type StagingHost } from '../memory/incoming-staging.js'
import { OutgoingSpans } from '../memory/outgoing-spans.js'
import { OutgoingStaging } from '../memory/outgoing-staging.js'
import { leastStagedBytes } from '../memory/staging-memory.js'
import { carriesPayload, type Message } from '../wire/message.js'
import type { Terms } from '../wire/terms.js'

export interface BulkHost extends SpanHost, Omit<StagingHost, 'settings'> {
  readonly terms: Terms
}

/** Hands the frames of spans and of staging to their parts, which a connection has only once it needs them. */
export class BulkFrames {
  private outgoingSpans: OutgoingSpans | undefined = undefined
  private incomingSpans: IncomingSpans | undefined = undefined
  private outgoingStaging: OutgoingStaging | undefined = undefined
  private incomingStaging: IncomingStaging | undefined = undefined

  constructor(private readonly host: BulkHost) {}

  /** Without the feature its flag is unknown, and so ignored. */
  hasSpans({ flags, type }: Frame): boolean {
    return (flags & FrameFlag.spans) !== 0 && carriesPayload(type) && this.host.terms.features.has('spans')
  }

  offerSpans(message: Message, spans: readonly Span[]): void {
    this.outgoingSpans ??= new OutgoingSpans(this.host.grants)
    this.outgoingSpans.offer(message, spans)
  }

  /** For a frame that `hasSpans`. */
  deliver(frame: Frame, isRefused: boolean): void {
    this.spans.deliver(frame, isRefused)
  }

  onLargeMessage(byteLength: number): void {
    if (byteLength >= leastStagedBytes && this.usesStaging) this.staging.onLargeMessage()
  }

  /** Returns whether the frame is one of these, and its feature agreed. */
  onFrame(frame: Frame): boolean {
    const { type, callId } = frame
    if (type >= FrameType.spans && type <= FrameType.withdraw && this.host.terms.features.has('spans')) {
      if (type === FrameType.spans) this.spans.onOffer(frame)
      else if (type === FrameType.withdraw) this.spans.onWithdraw(callId)
      else this.outgoingSpans?.onAnswer(frame)
    } else if (!this.usesStaging) return false
    else if (type === FrameType.staged) this.staging.onStaged(frame)
    else if (type === FrameType.stage) this.stager.onLent(callId)
    else if (type === FrameType.unstaged) this.stager.onUnstaged(callId)
    else return false
    return true
  }

  close(): void {
    this.incomingSpans?.close()
    this.outgoingStaging?.closeArea()
  }

  /** On the other links a one-sided write would be one copy more than a frame. */
  private get usesStaging(): boolean {
    return this.host.link.writeInOrder !== undefined && this.host.terms.features.has('staging')
  }

  private get spans(): IncomingSpans {
    this.incomingSpans ??= new IncomingSpans(this.host)
    return this.incomingSpans
  }

  private get staging(): IncomingStaging {
    this.incomingStaging ??= new IncomingStaging(this.host)
    return this.incomingStaging
  }

  private get stager(): OutgoingStaging {
    this.outgoingStaging ??= new OutgoingStaging(this.host.peerGrants)
    this.host.outbox.writer.stager = this.outgoingStaging
    return this.outgoingStaging
  }
}
