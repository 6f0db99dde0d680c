import {
  FrameFlag,
  FrameType,
  frameHeaderBytes,
  keepOutOfLogs,
  type LinkSender,
  type RpcError,
  type Span,
  totalBytes,
  writeFrameHeader,
} from '@rdma-rpc/core'
import { type Encoded, noBody } from '../messages/encoded.js'
import { messageOverheadBytes, type PendingMessage } from '../messages/sender.js'

/** A `begin` frame holds the message's own header, the u32 number of its attachments, and their u32 total length. */
export const beginBodyBytes = frameHeaderBytes + 8

/** Enough to fill any usual window, and little enough for a credit frame. */
const maxSpanCredit = 2 ** 26

/** What a message's spans add to its cost in a stream's window. */
export function creditForSpans(spans: readonly Span[]): number {
  return Math.min(totalBytes(spans), maxSpanCredit)
}

/** A message that could not be copied into the link at once. It writes itself there, as one frame or in segments. */
export class Message implements PendingMessage {
  onSettled: ((error: RpcError | undefined) => void) | undefined = undefined
  /** Called once, before `onSettled`, when the message is sent or dropped. */
  onRetired: (() => void) | undefined = undefined
  /** Set while its spans are on their way. Whoever clears it, or drops the message meanwhile, resumes the outbox. */
  isHeldBack = false
  state: 'waiting' | 'sent' | 'dropped' = 'waiting'
  /** The receiver's slot, from the `begin` frame on. */
  slot = -1
  readonly byteLength: number
  readonly creditBytes: number
  readonly spans: readonly Span[] | undefined
  readonly isSegmented: boolean
  private body: Encoded
  /** The parts that are not in the link yet, in reverse order. No part is empty. */
  private parts: Uint8Array[]

  /** Takes over a reference to the body. */
  constructor(
    readonly type: number,
    readonly flags: number,
    readonly methodId: number,
    readonly callId: number,
    body: Encoded,
    prefix: Uint8Array,
    maxBodyBytes: number,
  ) {
    const { head, arrays, spans } = body
    this.body = body
    this.parts = arrays.toReversed()
    if (head.length > 0) this.parts.push(head)
    if (prefix.length > 0) this.parts.push(prefix)
    this.byteLength = body.byteLength + prefix.length
    this.isSegmented = body.attachmentCount > 0 || this.byteLength > maxBodyBytes
    this.spans = spans
    if (spans !== undefined) this.flags |= FrameFlag.spans
    this.creditBytes = this.byteLength + (spans === undefined ? 0 : creditForSpans(spans))
  }

  get heldBytes(): number {
    return this.byteLength + messageOverheadBytes
  }

  /** Whether the link has the whole message. Valid only after `writeNext`. */
  get isWritten(): boolean {
    return this.parts.length === 0
  }

  /** Writes its next frame or segment. Returns how many bytes that took, or 0 if the link has no room. */
  writeNext(link: LinkSender, slot: number): number {
    if (!this.isSegmented) return this.writeWhole(link)
    if (this.slot < 0) return this.writeBegin(link, slot)
    const { parts } = this
    const part = parts.at(-1) as Uint8Array
    const bytes = link.sendSegment(slot, part)
    if (bytes === part.length) parts.pop()
    else if (bytes > 0) parts[parts.length - 1] = part.subarray(bytes)
    return bytes
  }

  /** Tells the receiver to forget a message that has begun. Returns false if the link has no room. */
  writeAbort(link: LinkSender): boolean {
    if (this.slot < 0) return true
    const at = link.reserve(frameHeaderBytes)
    if (at < 0) return false
    writeFrameHeader(link.sendMemory.view, at, 0, FrameType.abort, 0, this.slot, 0)
    link.commit(at + frameHeaderBytes)
    return true
  }

  /** Copies what the link has not taken of the user's arrays. */
  captureRest(): void {
    const { body, parts } = this
    if (!body.borrowsArrays) return
    const unsent = parts.splice(0, body.arrays.length).reverse()
    parts.unshift(body.captureArrays(unsent))
  }

  drop(): void {
    const { onRetired, body } = this
    if (this.state === 'waiting') this.state = 'dropped'
    this.onSettled = this.onRetired = undefined
    this.isHeldBack = false
    this.parts.length = 0
    this.body = noBody
    body.release()
    onRetired?.()
  }

  settle(error: RpcError | undefined): void {
    const { onSettled } = this
    if (error === undefined) this.state = 'sent'
    this.drop()
    onSettled?.(error)
  }

  private writeWhole(link: LinkSender): number {
    const start = link.reserve(frameHeaderBytes + this.byteLength)
    if (start < 0) return 0
    const { view, bytes } = link.sendMemory
    writeFrameHeader(view, start, this.byteLength, this.type, this.flags, this.methodId, this.callId)
    let at = start + frameHeaderBytes
    for (let part = this.parts.pop(); part !== undefined; part = this.parts.pop()) {
      bytes.set(part, at)
      at += part.length
    }
    link.commit(at)
    return at - start
  }

  private writeBegin(link: LinkSender, slot: number): number {
    const start = link.reserve(frameHeaderBytes + beginBodyBytes)
    if (start < 0) return 0
    const { view } = link.sendMemory
    const { attachmentCount, attachedBytes } = this.body
    const at = start + frameHeaderBytes
    writeFrameHeader(view, start, beginBodyBytes, FrameType.begin, 0, slot, 0)
    writeFrameHeader(view, at, this.byteLength - attachedBytes, this.type, this.flags, this.methodId, this.callId)
    view.setUint32(at + frameHeaderBytes, attachmentCount, true)
    view.setUint32(at + frameHeaderBytes + 4, attachedBytes, true)
    link.commit(at + beginBodyBytes)
    this.slot = slot
    return frameHeaderBytes + beginBodyBytes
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
