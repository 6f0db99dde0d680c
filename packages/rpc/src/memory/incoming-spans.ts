import {
  type Block,
  type ForeignMemory,
  type Frame,
  FrameFlag,
  FrameType,
  holdSpan,
  InputAccount,
  IntakeRequest,
  invalid,
  isBlock,
  MessageBlocks,
  type PoolIntake,
  protocolError,
  RpcError,
  toRpcError,
} from '@rdma-rpc/core'
import { noBody } from '../messages/encoded.js'
import { encodeFields, errorFields } from '../wire/fields.js'
import type { FrameHandler } from '../wire/inbox.js'
import { creditForSpans } from '../wire/message.js'
import type { MemoryHost } from './host.js'
import { decodeOffer, type OfferEntry, Shortcut } from './offer-frames.js'
import type { OwnGrants } from './own-grants.js'
import type { PeerGrants } from './peer-grants.js'
import { type Granted, Region } from './region.js'
import { type SpanSender, StalledSenderWatch } from './stalled-sender.js'
import { transfer } from './transfer.js'

export interface SpanHost extends MemoryHost, FrameHandler, SpanSender {
  readonly settings: MemoryHost['settings'] & { readonly intake: PoolIntake | undefined }
  readonly grants: OwnGrants
  readonly peerGrants: PeerGrants
  /** What a message with this call id is to this end. Undefined for a call of its own that has ended. */
  roleOf(callId: number): 'input' | 'result' | undefined
}

interface Origin {
  readonly host: MemoryHost
  readonly grantId: number
}

const origins = new WeakMap<object, Origin>()

/** Only a block that lies in a peer's pool has one. */
export function originOf(block: object): Origin | undefined {
  return origins.get(block)
}

/** Takes a block of a handler's input over, if it is one. */
export function keepBlock(block: Block, input: MessageBlocks | undefined, intake: PoolIntake | undefined): Block {
  if (!isBlock(block)) throw invalid("keep() takes a whole block of the call's input.")
  holdSpan(block, 'The block to keep').end()
  input?.keep(block)
  intake?.keep(block)
  return block
}

/** Fetches the spans that the peer offers into blocks, and hands those to the message that follows them. */
export class IncomingSpans {
  /** By call id. */
  private readonly offers = new Map<number, Fetch>()
  /** By call id, so that the items of a stream share one. */
  private readonly accounts = new Map<number, InputAccount>()
  private accountsAfterSweep = 0
  private readonly watch: StalledSenderWatch | undefined

  constructor(private readonly host: SpanHost) {
    const { intake } = host.settings
    this.watch = intake && new StalledSenderWatch(host, intake, this.offers)
  }

  onOffer(frame: Frame): void {
    const { host } = this
    const { callId } = frame
    if (this.offers.has(callId)) throw protocolError('it offered spans twice for one call')
    const spans: OfferedSpan[] = []
    for (const entry of decodeOffer(frame)) spans.push({ entry, granted: host.peerGrants.claimOffered(entry.grantId) })
    const fetch = new Fetch(host, spans)
    const role = host.roleOf(callId)
    const serial = frame.methodId
    this.offers.set(callId, fetch)
    this.watch?.start()
    const answer = (error?: RpcError): void => {
      if (fetch.isAbandoned) return
      if (error === undefined) host.outbox.post(FrameType.taken, callId, noBody, 0, serial)
      else {
        this.onWithdraw(callId)
        host.outbox.post(FrameType.declined, callId, encodeFields(errorFields(error.code, error.message)), 0, serial)
      }
      host.outbox.flushNow()
    }
    if (role === undefined) answer(new RpcError('CANCELLED', 'The call has ended.'))
    else {
      fetch
        .run(role === 'input' ? this.accountOf(callId) : undefined)
        .then(answer as () => void, (thrown) => answer(toRpcError(thrown, 'INTERNAL', 'Cannot receive a span')))
    }
  }

  /** It can cross a refusal. */
  onWithdraw(callId: number): void {
    const fetch = this.offers.get(callId)
    this.offers.delete(callId)
    fetch?.abandon()
  }

  /** For a frame with the flag `spans`. One that was refused has no body, and only gives its credit back. */
  deliver(frame: Frame, wasRefused = false): void {
    const list = this.offers.get(frame.callId)?.fetched
    if (list === undefined) throw protocolError('it sent a message before its spans were taken')
    this.offers.delete(frame.callId)
    const blocks = new MessageBlocks(list, creditForSpans(list))
    frame.flags &= ~FrameFlag.spans
    frame.blocks = blocks
    try {
      if (wasRefused) this.host.onRefused(frame)
      else this.host.onFrame(frame)
    } finally {
      frame.blocks = undefined
      if (!blocks.isClaimed) blocks.release()
    }
  }

  close(): void {
    for (const callId of this.offers.keys()) this.onWithdraw(callId)
  }

  private accountOf(callId: number): InputAccount {
    const { accounts } = this
    // Each one-way message has a handler of its own.
    if (callId === 0) return new InputAccount()
    if (accounts.size > 2 * this.accountsAfterSweep + 16) {
      for (const [id, { bytes, isWaiting }] of accounts) if (bytes === 0 && !isWaiting) accounts.delete(id)
      this.accountsAfterSweep = accounts.size
    }
    const account = accounts.get(callId) ?? new InputAccount()
    accounts.set(callId, account)
    return account
  }
}

interface OfferedSpan {
  readonly entry: OfferEntry
  /** Undefined once it is acknowledged, or `foreign` has taken that over. */
  granted: Granted | undefined
  foreign?: ForeignMemory | undefined
  block?: Block | undefined
}

/** One offer on its way into blocks. Whatever happens, each of its grants is acknowledged once. */
class Fetch {
  fetched: Block[] | undefined = undefined
  isAbandoned = false
  private request: IntakeRequest | undefined = undefined

  constructor(
    private readonly host: SpanHost,
    private readonly spans: readonly OfferedSpan[],
  ) {}

  get heldBytes(): number {
    return this.spans.reduce((sum, { block }) => sum + (block?.byteLength ?? 0), 0)
  }

  async run(account: InputAccount | undefined): Promise<void> {
    const { host, spans } = this
    const { intake } = host.settings
    if (intake === undefined) {
      const remedy = 'Give createServer() or connect() the option `pool` there.'
      throw new RpcError('FAILED_PRECONDITION', `It holds a span, and its receiver has no pool for blocks. ${remedy}`)
    }
    const missing = spans.filter((span) => !this.takeBack(span))
    if (missing.length > 0) await this.allocate(intake, missing, account)
    // Blocks can have been served just before.
    if (this.isAbandoned) return this.abandon()
    const copies = missing.filter(({ granted }) => granted !== undefined)
    if (copies.length > 0) {
      const regions = copies.map(({ granted }) => Region.whole(host, granted as Granted, 'r'))
      const targets = copies.map(({ block }) => block)
      await transfer(host.peerGrants, 'read', regions, targets, undefined)
    }
    for (const span of spans) this.acknowledge(span)
    this.fetched = spans.map(({ block }) => block as Block)
  }

  /** Releasing a block stops the read into it. Safe to repeat. */
  abandon(): void {
    this.isAbandoned = true
    if (this.request !== undefined) this.host.settings.intake?.cancel(this.request, undefined)
    for (const span of this.spans) {
      span.block?.release()
      span.foreign?.release()
      span.foreign = undefined
      this.acknowledge(span)
    }
  }

  private takeBack(span: OfferedSpan): boolean {
    const { shortcut, originId } = span.entry
    if (shortcut === Shortcut.takeBack) span.block = this.host.grants.takeBack(originId)
    return span.block !== undefined
  }

  private allocate(intake: PoolIntake, spans: OfferedSpan[], account: InputAccount | undefined): Promise<void> {
    const wanted = spans.map((span) => {
      const { byteLength } = span.granted as Granted
      if (span.entry.shortcut === Shortcut.keep) this.keep(span)
      return { byteLength, foreign: span.foreign }
    })
    return new Promise((done, reject) => {
      const resolve = (blocks: Block[]): void => {
        for (const [index, span] of spans.entries()) this.adopt(span, blocks[index] as Block)
        done()
      }
      this.request = new IntakeRequest(wanted, this.host, account, resolve, reject)
      intake.add(this.request)
    })
  }

  /** The grant stays open for as long as the block has the memory. */
  private keep(span: OfferedSpan): void {
    const { link, peerGrants } = this.host
    const granted = span.granted as Granted
    span.foreign = link.mapMoved(granted, granted.byteLength, peerGrants.finishOffered.bind(peerGrants, granted))
    if (span.foreign !== undefined) span.granted = undefined
  }

  private adopt(span: OfferedSpan, block: Block): void {
    if (span.foreign !== undefined) origins.set(block, { host: this.host, grantId: span.entry.grantId })
    span.foreign = undefined
    span.block = block
  }

  private acknowledge(span: OfferedSpan): void {
    const { granted } = span
    span.granted = undefined
    if (granted !== undefined) this.host.peerGrants.finishOffered(granted)
  }
}
