import { FrameType, formatBytes, protocolError, RpcError } from '@rdma-rpc/core'
import type { Session } from '../session/session.js'
import { itemOverheadBytes } from './send-window.js'

/** What all streams of a connection may hold unread. */
export class BufferBudget {
  private usedBytes = 0

  constructor(private readonly maxBytes: number) {}

  take(bytes: number): boolean {
    if (this.usedBytes + bytes > this.maxBytes) return false
    this.usedBytes += bytes
    return true
  }

  give(bytes: number): void {
    this.usedBytes -= bytes
  }

  exhausted(): RpcError {
    return new RpcError(
      'RESOURCE_EXHAUSTED',
      `The connection's streams take all of its ${formatBytes(this.maxBytes)} for unread items. End some, lower streamWindowBytes or raise maxBufferedBytes.`,
    )
  }
}

/** The receiving end of one stream's flow control. */
export class ReceiveWindow {
  /** What the peer may still send, at most. */
  private credit: number
  private consumed = 0
  private open = true

  constructor(
    private readonly session: Session,
    private readonly callId: number,
    readonly size = session.settings.streamWindowBytes,
  ) {
    this.credit = size
  }

  /** Returns the item's cost, to be passed to `consume`. */
  arrive(bytes: number): number {
    if (this.credit <= 0) throw protocolError('it sent more than the window of a stream allows')
    this.credit -= bytes + itemOverheadBytes
    return bytes + itemOverheadBytes
  }

  /** Credit returns by halves: a sender that has none left is owed more than half, so it never waits for good. */
  consume(cost: number): void {
    this.consumed += cost
    if (this.consumed * 2 < this.size || !this.open) return
    const amount = Buffer.allocUnsafe(4)
    amount.writeUInt32LE(this.consumed)
    this.credit += this.consumed
    this.consumed = 0
    const { outbox } = this.session
    outbox.post(FrameType.credit, this.callId, { parts: [amount], byteLength: 4, home: undefined })
    outbox.flushNow()
  }

  close(): void {
    this.open = false
  }
}
