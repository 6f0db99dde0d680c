import { type Frame, FrameFlag, FrameType, type Span } from '@rdma-rpc/core'
import { IncomingSpans, type SpanHost } from '../memory/incoming-spans.js'
import { OutgoingSpans } from '../memory/outgoing-spans.js'
import { carriesPayload, type Message } from '../wire/message.js'

export function hasSpans({ flags, type }: Frame): boolean {
  return (flags & FrameFlag.spans) !== 0 && carriesPayload(type)
}

/** The two directions of a connection's spans, each of which is made at its first use. */
export class SpanFrames {
  private outgoing: OutgoingSpans | undefined = undefined
  private incoming: IncomingSpans | undefined = undefined

  constructor(private readonly host: SpanHost) {}

  offer(message: Message, spans: readonly Span[]): void {
    this.outgoing ??= new OutgoingSpans(this.host.grants)
    this.outgoing.offer(message, spans)
  }

  /** For a frame that `hasSpans`. */
  deliver(frame: Frame, isRefused: boolean): void {
    this.openIncoming().deliver(frame, isRefused)
  }

  /** For the types from `spans` to `withdraw`. */
  onFrame(frame: Frame): void {
    if (frame.type === FrameType.spans) this.openIncoming().onOffer(frame)
    else if (frame.type === FrameType.withdraw) this.incoming?.onWithdraw(frame.callId)
    else this.outgoing?.onAnswer(frame)
  }

  close(): void {
    this.incoming?.close()
  }

  private openIncoming(): IncomingSpans {
    this.incoming ??= new IncomingSpans(this.host)
    return this.incoming
  }
}
