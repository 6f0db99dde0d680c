import { invalid, keepOutOfLogs, nextTurn, queueMicrotask, type RpcError, shortLived } from '@rdma-rpc/core'
import type { Encoding } from '../encoding/index.js'
import { claimMoves, discardMoves, Move } from '../memory/move.js'
import { capture, type Encoded } from '../messages/encoded.js'
import type { QueuedItem, SendWindow } from './send-window.js'

/** The peer chooses the window. However large that is, a sender lets the event loop turn after this much. */
const maxBurstBytes = 512 * 1024

/** One direction of a call, as a source or a channel writes to it. An item that cannot travel ends the call. */
export class ItemSender {
  constructor(
    readonly window: SendWindow,
    readonly encoding: Encoding,
    /** Ends the call, and returns the error that it ended with. */
    private readonly refuse: (cause: unknown) => RpcError,
  ) {}

  /** Goes after what waits already. Returns a promise unless the item has left, and the next may follow. */
  send(value: unknown): Promise<void> | undefined {
    try {
      return this.follow(this.window.send(this.encoding.write, value)) ?? this.pauseAfterBurst()
    } catch (cause) {
      discardMoves(value)
      throw this.window.closedBy ?? this.refuse(cause)
    }
  }

  /** Sends only if nothing makes it wait. Nobody learns when the item has left, so it borrows no span. */
  trySend(value: unknown): boolean {
    if (!this.window.isReady) return false
    try {
      const queued = this.window.send(this.encoding.write, value)
      const spans = queued?.spans
      if (spans?.every(Move.of) === false) throw invalid('trySend() cannot borrow a span. Use send(), or move().')
      // A refusal of its spans ends the call, which is how the user learns of it.
      if (spans !== undefined) this.follow(queued)?.catch(() => {})
    } catch (cause) {
      discardMoves(value)
      throw this.refuse(cause)
    }
    return true
  }

  encode(value: unknown): Encoded {
    if (this.window.closedBy !== undefined) throw this.window.closedBy
    try {
      return capture(this.encoding.write, value, this.window.host.sender.maxDepth)
    } catch (cause) {
      throw this.refuse(cause)
    }
  }

  private pauseAfterBurst(): Promise<void> | undefined {
    if (this.window.burstBytes < maxBurstBytes) return undefined
    this.window.burstBytes = 0
    return nextTurn()
  }

  private follow(queued: QueuedItem | undefined): Promise<void> | undefined {
    if (queued === undefined) return undefined
    const moves = claimMoves(queued.spans)
    return new Promise((resolve, reject) => {
      queued.listener = shortLived((error) => {
        moves?.discard()
        if (error === undefined) resolve()
        // A lost connection closes the window next, with the error that names the call.
        else if (this.window.host.closedBy !== undefined) queueMicrotask(() => reject(this.window.closedBy ?? error))
        else reject(this.window.closedBy ?? this.refuse(error))
      })
    })
  }
}
keepOutOfLogs(ItemSender)
