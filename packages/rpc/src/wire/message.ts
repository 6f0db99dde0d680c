import { type ByteView, FrameType, keepOutOfLogs, Queue, type RpcError, type Span } from '@rdma-rpc/core'
import { totalBytes } from '../encoding/binary.js'
import { copyBorrowed, type Encoded, noParts } from './encoded.js'
import { giveSpare, takeIfSpare } from './spare-bodies.js'

/** Roughly the heap that a waiting message takes beside its body, so that empty ones are bounded too. */
export const messageOverheadBytes = 256

/** Enough to fill any usual window, and little enough for a credit frame. */
const maxSpanCredit = 2 ** 26

/** What a message's spans add to its cost in a stream's window. */
export function creditForSpans(spans: readonly Span[]): number {
  return Math.min(totalBytes(spans), maxSpanCredit)
}

/** Bytes of a message that go to the peer by a one-sided write, and are then announced in a frame. */
export interface StagedPiece {
  readonly state: 'posting' | 'posted' | 'failed'
  /** In the peer's staging area. */
  readonly offset: number
  bytes: Uint8Array
  /** Once `bytes` is filled. The call's lane is resumed when the write is posted, or cannot be. */
  write(): void
  finish(wasAnnounced: boolean): void
}

/** A message that waits for its turn, or is partly sent. */
export class Message {
  /** Called once: when the last byte is in the link, or with the reason why it never will be. Not after `drop`. */
  onSettled: ((error: RpcError | undefined) => void) | undefined = undefined
  /** Called once, when it is sent or given up, before `onSettled`. */
  onRetired: (() => void) | undefined = undefined
  /** Set while its spans are on their way. Whoever clears it, or drops the message meanwhile, resumes the outbox. */
  isHeldBack = false
  state: 'waiting' | 'sent' | 'dropped' = 'waiting'
  /** The receiver's reassembly slot, from the first fragment on. */
  slot = -1
  /** Those that have not been read from the body yet. */
  remainingBytes: number
  /** Read from the body, but not announced yet. */
  staged: Queue<StagedPiece> | undefined = undefined
  readonly byteLength: number
  /** What it costs in a stream's window. */
  readonly creditBytes: number
  readonly spans: readonly Span[] | undefined
  private parts: readonly Uint8Array[]
  private spare: ByteView | undefined
  private partIndex = 0
  private partOffset = 0

  constructor(
    readonly type: number,
    readonly flags: number,
    readonly methodId: number,
    readonly callId: number,
    body: Encoded,
    prefix: Encoded | undefined,
  ) {
    this.parts = prefix === undefined ? body.parts : [...prefix.parts, ...body.parts]
    this.byteLength = body.byteLength + (prefix?.byteLength ?? 0)
    this.remainingBytes = this.byteLength
    this.spans = body.spans
    this.spare = takeIfSpare(body.memory)
    this.creditBytes = this.byteLength + (body.spans === undefined ? 0 : creditForSpans(body.spans))
  }

  get heldBytes(): number {
    return this.byteLength + messageOverheadBytes
  }

  get isWritten(): boolean {
    return this.remainingBytes === 0 && !this.staged?.length
  }

  addStaged(piece: StagedPiece): void {
    this.staged ??= new Queue()
    this.staged.push(piece)
  }

  /** Copies what the body borrows. */
  stopBorrowing(): void {
    if (this.spare === undefined) this.parts = copyBorrowed(this.parts)
  }

  /** Nothing more is read from the body, so whatever it borrowed is the user's again. */
  drop(): void {
    const { onRetired } = this
    if (this.state === 'waiting') this.state = 'dropped'
    this.onSettled = this.onRetired = undefined
    this.isHeldBack = false
    this.parts = noParts
    if (this.spare !== undefined) giveSpare(this.spare)
    this.spare = undefined
    if (this.staged !== undefined) for (const piece of this.staged.takeAll()) piece.finish(false)
    onRetired?.()
  }

  settle(error: RpcError | undefined): void {
    const { onSettled } = this
    if (error === undefined) this.state = 'sent'
    this.drop()
    onSettled?.(error)
  }

  /** The next bytes of the body that lie together. Empty if they have been detached. */
  restOfPart(): Uint8Array | undefined {
    const part = this.parts[this.partIndex]
    return part === undefined || part.length === 0 ? part : part.subarray(this.partOffset)
  }

  /** Passes over bytes of `restOfPart`. */
  skip(bytes: number): void {
    this.remainingBytes -= bytes
    this.partOffset += bytes
    if (this.partOffset < (this.parts[this.partIndex] as Uint8Array).length) return
    this.partIndex++
    this.partOffset = 0
  }

  /** Copies the next `bytes` of the body. Returns false if they are gone, as a borrowed buffer was detached. */
  copyInto(target: Uint8Array, at: number, bytes: number): boolean {
    const end = at + bytes
    for (let to = at; to < end; ) {
      const part = this.parts[this.partIndex]
      if (part === undefined) return false
      const count = Math.min(part.byteLength - this.partOffset, end - to)
      if (count > 0) {
        target.set(count === part.byteLength ? part : part.subarray(this.partOffset, this.partOffset + count), to)
        to += count
        this.partOffset += count
      }
      if (this.partOffset >= part.byteLength) {
        this.partIndex++
        this.partOffset = 0
      }
    }
    this.remainingBytes -= bytes
    return true
  }
}
keepOutOfLogs(Message)

/** Frames of one call keep their order, as do one-way messages; others may pass them while they are large. */
export function belongsToCall(type: number): boolean {
  return type <= FrameType.oneway
}

/** Whether the body is a user's payload, which `maxMessageBytes` bounds. */
export function carriesPayload(type: number): boolean {
  return type <= FrameType.reply || type === FrameType.item || type === FrameType.oneway
}
