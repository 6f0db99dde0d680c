import { protocolError } from '@rdma-rpc/core'
import type { ReceivedPayload } from '../messages/received.js'
import type { StreamHost } from './host.js'
import { itemOverheadBytes } from './send-window.js'

/** The receiving end of one stream's flow control. */
export class ReceiveWindow {
  /** What the peer may still send, at most. */
  private credit: number
  private consumed = 0
  private open = true

  constructor(
    private readonly host: StreamHost,
    private readonly callId: number,
    readonly size = host.settings.streamWindowBytes,
  ) {
    this.credit = size
  }

  /** Returns the item's cost, to be passed to `consume`. */
  arrive({ byteLength, blocks }: ReceivedPayload, optionBytes = 0): number {
    if (this.credit <= 0) throw protocolError('it sent more than the window of a stream allows')
    const cost = byteLength + optionBytes + itemOverheadBytes + (blocks === undefined ? 0 : blocks.creditBytes)
    this.credit -= cost
    return cost
  }

  /** Credit returns by halves: a sender that has none left is owed more than half, so it never waits for good. */
  consume(cost: number): void {
    this.consumed += cost
    if (this.consumed * 2 < this.size || !this.open) return
    if (this.host.account.admits(this.size)) this.giveCredit(this.consumed)
    else this.withholdCredit()
  }

  /** Called by the memory budget. */
  onRoom(): void {
    this.consume(0)
  }

  close(): void {
    this.open = false
    this.host.account.budget.waiters.delete(this)
  }

  /** Past the memory budget the sender gets credit for one item, once all before it are consumed. */
  private withholdCredit(): void {
    if (this.credit <= 0 && this.credit + this.consumed === this.size) this.giveCredit(1 - this.credit)
    // A one-way handler may run for ever, or wait for the next message, so no later `consume` is certain.
    else if (this.callId === 0) this.host.account.budget.waiters.add(this)
  }

  private giveCredit(bytes: number): void {
    this.credit += bytes
    this.consumed -= bytes
    this.host.sender.sendCredit(this.callId, bytes)
  }
}
