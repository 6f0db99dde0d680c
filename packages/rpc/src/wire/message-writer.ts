import {
  equalPieceBytes,
  type FrameBatchSender,
  FrameType,
  frameHeaderBytes,
  RpcError,
  writeFrameHeader,
} from '@rdma-rpc/core'
import type { Message, StagedPiece } from './message.js'

/** What `writeNext` returns in place of a size. */
export const linkIsFull = -1
export const mustPause = -2

/** Below this, copying bytes into the batch costs less than passing them to the link by themselves. */
const leastLongFragmentBytes = 16 * 1024
export const stagedBodyBytes = 8

/** Moves pieces of large messages by one-sided writes. */
export interface Stager {
  /** Room for the next bytes. After 'busy' it resumes the call's lane; undefined leaves the bytes to frames. */
  reserve(message: Message): StagedPiece | 'busy' | undefined
}

/** Writes a waiting message into the link, one frame at a time, in the fastest way that the connection has. */
export class MessageWriter {
  readonly maxBodyBytes: number
  /** Whether the peer takes what `sendFragment` sends. */
  usesLongFragments = false
  stager: Stager | undefined = undefined

  private readonly pieceBytes: number

  constructor(private readonly link: FrameBatchSender) {
    this.maxBodyBytes = link.maxFrameBytes - frameHeaderBytes
    this.pieceBytes = link.pieceBytes ?? this.maxBodyBytes
  }

  /** Returns how many bytes it has moved, `linkIsFull` or `mustPause`. Only a message in a lane may be paused. */
  writeNext(message: Message, slot: number, mayPause: boolean): number {
    if (message.isHeldBack) return mustPause
    if (message.byteLength <= this.maxBodyBytes) return this.writeCopy(message)
    const piece = message.staged?.peek()
    if (piece === undefined || piece.state === 'posting') {
      const room = mayPause && message.remainingBytes > 0 ? this.stager?.reserve(message) : undefined
      if (typeof room === 'object') return stage(message, room)
      if (room === 'busy' || piece !== undefined) return mustPause
    }
    if (message.slot < 0) return this.writeBegin(message, slot)
    if (piece !== undefined) return this.announce(message, piece)
    const part = this.usesLongFragments ? message.restOfPart() : undefined
    if (part === undefined || part.length < leastLongFragmentBytes) return this.writeCopy(message, part?.length)
    const bytes = this.link.sendFragment?.(slot, part) ?? linkIsFull
    if (bytes > 0) message.skip(bytes)
    return bytes
  }

  /** Returns false if the link is full. */
  writeAbort({ slot }: Message): boolean {
    const at = slot < 0 ? 0 : this.reserve(FrameType.abort, slot, 0)
    if (slot >= 0 && at >= 0) this.link.commit(at)
    return at >= 0
  }

  /** A whole message, or else a `more` frame. */
  private writeCopy(message: Message, limit = Infinity): number {
    const { link } = this
    const most = message.slot < 0 ? message.byteLength : equalPieceBytes(message.remainingBytes, this.pieceBytes)
    // A part that ends before its time has been detached, which the copy finds out.
    const bytes = Math.min(most, limit || Infinity)
    const at = link.reserve(frameHeaderBytes + bytes)
    if (at < 0) return linkIsFull
    const { view, bytes: target } = link.sendMemory
    if (!message.copyInto(target, at + frameHeaderBytes, bytes)) return failDetached(message)
    if (message.slot < 0)
      writeFrameHeader(view, at, bytes, message.type, message.flags, message.methodId, message.callId)
    else writeFrameHeader(view, at, bytes, FrameType.more, 0, message.slot, 0)
    link.commit(at + frameHeaderBytes + bytes)
    return frameHeaderBytes + bytes
  }

  /** The frame that begins a large message carries that message's own header. */
  private writeBegin(message: Message, slot: number): number {
    const at = this.reserve(FrameType.begin, slot, frameHeaderBytes)
    if (at < 0) return linkIsFull
    const { byteLength, type, flags, methodId, callId } = message
    writeFrameHeader(this.link.sendMemory.view, at, byteLength, type, flags, methodId, callId)
    this.link.commit(at + frameHeaderBytes)
    message.slot = slot
    return 0
  }

  /** A piece whose write could not be posted is sent in frames after all. */
  private announce(message: Message, piece: StagedPiece): number {
    const isPosted = piece.state === 'posted'
    const length = isPosted ? stagedBodyBytes : Math.min(piece.bytes.length, this.maxBodyBytes)
    const at = this.reserve(isPosted ? FrameType.staged : FrameType.more, message.slot, length)
    if (at < 0) return linkIsFull
    const { view, bytes } = this.link.sendMemory
    if (isPosted) {
      view.setUint32(at, piece.offset, true)
      view.setUint32(at + 4, piece.bytes.length, true)
    } else {
      bytes.set(piece.bytes.subarray(0, length), at)
      piece.bytes = piece.bytes.subarray(length)
    }
    this.link.commit(at + length)
    if (isPosted || piece.bytes.length === 0) message.staged?.shift()?.finish(isPosted)
    return length
  }

  /** Writes the header of one of a slot's frames, and returns where its body goes, or -1. */
  private reserve(type: number, slot: number, length: number): number {
    const at = this.link.reserve(frameHeaderBytes + length)
    if (at < 0) return -1
    writeFrameHeader(this.link.sendMemory.view, at, length, type, 0, slot, 0)
    return at + frameHeaderBytes
  }
}

function stage(message: Message, piece: StagedPiece): number {
  message.addStaged(piece)
  if (!message.copyInto(piece.bytes, 0, piece.bytes.length)) return failDetached(message)
  piece.write()
  return piece.bytes.length
}

function failDetached(message: Message): number {
  const why = 'One over 64 KiB is borrowed, not copied: keep it until the call settles.'
  message.settle(
    new RpcError('INVALID_ARGUMENT', `A binary value was detached or released while it was being sent. ${why}`),
  )
  return 0
}
