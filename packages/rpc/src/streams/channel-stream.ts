import { RpcError } from '@rdma-rpc/core'
import type { Channel } from '../api/calls.js'
import { withoutBorrowing } from '../wire/encoded.js'
import type { ItemSender } from './item-sender.js'
import { ItemStream } from './item-stream.js'

const sent = Promise.resolve()

/** Both directions of a channel, on either end. */
export class ChannelStream extends ItemStream implements Channel<unknown, unknown> {
  /** Set by `open`, before user code gets the channel. */
  private sender!: ItemSender
  private sendEnd!: () => void
  private ended: Promise<void> | undefined

  open(sender: ItemSender, sendEnd: () => void): void {
    this.sender = sender
    this.sendEnd = sendEnd
  }

  send(message: unknown): Promise<void> {
    try {
      this.checkNotEnded()
      return this.sender.send(message) ?? sent
    } catch (error) {
      return Promise.reject(error)
    }
  }

  trySend(message: unknown): boolean {
    const { sender } = this
    this.checkNotEnded()
    if (!sender.window.isReady) return false
    // Nothing tells the user when this message has left, so it borrows nothing. Its failure is the call's.
    sender.sendEncoded(withoutBorrowing(sender.encode(message)))?.catch(() => {})
    return true
  }

  end(): Promise<void> {
    this.ended ??= this.endAfterQueued()
    return this.ended
  }

  private async endAfterQueued(): Promise<void> {
    await this.sender.flushed()
    if (this.sender.window.closedBy === undefined) this.sendEnd()
  }

  private checkNotEnded(): void {
    if (this.ended !== undefined) throw new RpcError('FAILED_PRECONDITION', 'Cannot send on a channel after its end().')
  }
}
