import { RpcError } from '@rdma-rpc/core'
import type { Channel } from '../api/calls.js'
import { discardMoves } from '../memory/move.js'
import { handled } from '../support/promises.js'
import type { ItemSender } from './item-sender.js'
import { ItemStream } from './item-stream.js'

const sent = Promise.resolve()

/**
 * Both directions of a channel, on either end. The peer can make `send` and `end` reject, so their promises count as
 * handled: otherwise it could end the process of a user who does not await them.
 */
export class ChannelStream extends ItemStream implements Channel<unknown, unknown> {
  /** Set by `open`, before user code gets the channel. */
  private sender!: ItemSender
  private sendEnd!: () => void
  private ended: Promise<void> | undefined = undefined

  open(sender: ItemSender, sendEnd: () => void): void {
    this.sender = sender
    this.sendEnd = sendEnd
  }

  send(message: unknown): Promise<void> {
    if (this.ended !== undefined) return Promise.reject(afterEnd(message))
    try {
      const leaving = this.sender.send(message)
      return leaving === undefined ? sent : handled(leaving)
    } catch (error) {
      return handled(Promise.reject(error))
    }
  }

  trySend(message: unknown): boolean {
    if (this.ended !== undefined) throw afterEnd(message)
    return this.sender.trySend(message)
  }

  end(): Promise<void> {
    this.ended ??= handled(this.endAfterQueued())
    return this.ended
  }

  /** Whether this end's direction is still open. */
  protected get maySend(): boolean {
    return this.ended === undefined && this.sender.window.closedBy === undefined
  }

  protected async endAfterQueued(): Promise<void> {
    await this.sender.window.flushed()
    const { closedBy, hasLostItems } = this.sender.window
    if (closedBy === undefined) this.sendEnd()
    else if (hasLostItems) throw closedBy
  }
}

function afterEnd(message: unknown): RpcError {
  discardMoves(message)
  return new RpcError('FAILED_PRECONDITION', 'Cannot send on a channel after its end().')
}
