import { type Frame, FrameType, type Hold, holdSpan, RpcError, shortLived, toRpcError } from '@rdma-rpc/core'
import { capture, noBody } from '../messages/encoded.js'
import { Fields, readError } from '../wire/fields.js'
import type { Message } from '../wire/message.js'
import { originOf } from './incoming-spans.js'
import { claimMoves, Move } from './move.js'
import { Shortcut, writeOffer } from './offer-frames.js'
import type { OpenGrant, OwnGrants } from './own-grants.js'

/**
 * Sends the spans of a message ahead of it: it grants them, offers them, and holds the message back until the peer has
 * taken them. So a message that is given up is never delivered, whatever became of its spans meanwhile.
 */
export class OutgoingSpans {
  /** By call id. The messages of a call leave one at a time. */
  private readonly offers = new Map<number, Offer>()
  private serial = 0

  constructor(private readonly grants: OwnGrants) {}

  /** A failure settles the message, but never within this call. */
  offer(message: Message, spans: readonly object[]): void {
    this.serial = (this.serial + 1) & 0xffff
    const offer = new Offer(this.grants, message, this.serial)
    this.offers.set(message.callId, offer)
    message.isHeldBack = true
    message.onRetired = shortLived(() => {
      this.offers.delete(message.callId)
      if (message.state === 'sent') return
      offer.withdraw()
      this.grants.host.outbox.resume(message.callId)
    })
    void offer.make(spans)
  }

  /** An answer can cross the withdrawal of its offer. */
  onAnswer(frame: Frame): void {
    const offer = this.offers.get(frame.callId)
    if (offer?.serial !== frame.methodId) return
    offer.onAnswer(frame.type === FrameType.taken ? undefined : readError(Fields.of(frame)))
  }
}

interface OfferedSpan {
  readonly hold: Hold
  shortcut: number
  readonly originId: number
  grant: OpenGrant | undefined
}

class Offer {
  private state: 'granting' | 'posted' | 'answered' | 'withdrawn' = 'granting'
  private readonly spans: OfferedSpan[] = []

  constructor(
    private readonly grants: OwnGrants,
    private readonly message: Message,
    readonly serial: number,
  ) {}

  async make(spans: readonly object[]): Promise<void> {
    const isWanted = (): boolean => this.state === 'granting'
    try {
      for (const span of spans) this.spans.push(this.hold(span))
      for (const span of this.spans) {
        if (!isWanted()) break
        const isMoved = span.shortcut === Shortcut.keep
        span.grant = await this.grants.grantHeld(span.hold, 'r', { isWanted, isMoved })
        if (isMoved && !span.grant?.isMoved) span.shortcut = Shortcut.none
      }
    } catch (thrown) {
      // The blocks behind a span that could not be held have no other owner.
      claimMoves(spans)?.discard()
      // This may still run within `offer`, which must not settle the message.
      await undefined
      this.fail(toRpcError(thrown, 'INTERNAL', 'Cannot send a span'))
    }
    if (isWanted()) this.post()
    else for (const { grant, hold } of this.spans) void (grant === undefined ? hold.end() : grant.revoke())
  }

  onAnswer(refusal: RpcError | undefined): void {
    if (this.state !== 'posted') return
    if (refusal === undefined) {
      this.state = 'answered'
      this.message.isHeldBack = false
      this.grants.host.outbox.resume(this.message.callId)
    } else {
      this.state = 'withdrawn'
      this.message.settle(refusal)
    }
  }

  withdraw(): void {
    const { state, message } = this
    this.state = 'withdrawn'
    if (state !== 'posted' && state !== 'answered') return
    this.grants.host.outbox.post(FrameType.withdraw, message.callId, noBody, 0, this.serial)
    if (state === 'posted') for (const { grant } of this.spans) grant?.expectAcknowledgement()
  }

  private hold(span: object): OfferedSpan {
    const moved = Move.of(span)
    if (moved?.take() !== true) {
      const hold = holdSpan(span, 'A span in it', () => this.onSpanGone())
      return { hold, shortcut: Shortcut.none, originId: 0, grant: undefined }
    }
    const { hold } = moved
    const offered: OfferedSpan = { hold, ...this.shortcutFor(span, hold), grant: undefined }
    moved.onPoolClose = shortLived(() => {
      // The peer has a mapping of its own, and a closed pool reuses nothing.
      if (offered.grant?.isMoved) hold.end()
      else this.onSpanGone()
    })
    return offered
  }

  /** Memory that anything else can still reach is copied. So is a third process's, which knows only this borrower. */
  private shortcutFor(block: object, hold: Hold): Pick<OfferedSpan, 'shortcut' | 'originId'> {
    const origin = originOf(block)
    const isOfThirdProcess = origin !== undefined && origin.host !== this.grants.host
    if (!hold.isSole || isOfThirdProcess) return { shortcut: Shortcut.none, originId: 0 }
    if (origin === undefined) return { shortcut: Shortcut.keep, originId: 0 }
    return { shortcut: Shortcut.takeBack, originId: origin.grantId }
  }

  private post(): void {
    const { outbox } = this.grants.host
    this.state = 'posted'
    const entries = this.spans.map(({ grant, shortcut, originId }) => {
      return { grantId: (grant as OpenGrant).markOffered(), shortcut, originId }
    })
    outbox.post(FrameType.spans, this.message.callId, capture(writeOffer, entries, 0), 0, this.serial)
    outbox.flushNow()
  }

  private onSpanGone(): void {
    if (this.state === 'answered') return
    const what = 'A span was released, or its pool closed, while it was being sent.'
    this.fail(new RpcError('FAILED_PRECONDITION', `${what} Keep it until the call settles, or use move().`))
  }

  private fail(error: RpcError): void {
    if (this.state !== 'withdrawn') this.message.settle(error)
  }
}
