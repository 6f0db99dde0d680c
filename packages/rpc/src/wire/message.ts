import { FrameType, keepOutOfLogs, type RpcError } from '@rdma-rpc/core'
import { copyBorrowed, type Encoded, noParts } from './encoded.js'

/** Roughly the heap that a waiting message takes beside its body, so that empty ones are bounded too. */
export const messageOverheadBytes = 256

/** A message that waits for its turn, or is partly sent. */
export class Message {
  /** Called once: when the last byte is in the link, or with the reason why it never will be. Not after `drop`. */
  onSettled: ((error: RpcError | undefined) => void) | undefined
  state: 'waiting' | 'sent' | 'dropped' = 'waiting'
  /** The receiver's reassembly slot, from the first fragment on. */
  slot = -1
  remainingBytes: number
  readonly byteLength: number
  private parts: readonly Uint8Array[]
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
  }

  get heldBytes(): number {
    return this.byteLength + messageOverheadBytes
  }

  /** Copies what the body borrows. */
  stopBorrowing(): void {
    this.parts = copyBorrowed(this.parts)
  }

  /** Nothing more is read from the body, so whatever it borrowed is the user's again. */
  drop(): void {
    if (this.state === 'waiting') this.state = 'dropped'
    this.onSettled = undefined
    this.parts = noParts
  }

  settle(error: RpcError | undefined): void {
    const { onSettled } = this
    if (error === undefined) this.state = 'sent'
    this.drop()
    onSettled?.(error)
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
