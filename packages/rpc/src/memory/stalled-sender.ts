import { type PoolIntake, RpcError, setTimeout } from '@rdma-rpc/core'

const tickMs = 500
/** Ticks are counted instead of time, so that a pause of this process does not count against the peer. */
const maxSilentTicks = 4

export interface SpanSender {
  readonly bytesReceived: number
  drop(error: RpcError, reason: string): void
}

/**
 * Ends the connection of a peer that has stopped with spans under way, once their blocks keep other connections' spans
 * out of the pool. Nothing less frees those blocks: a read cannot be called back, and the peer counts on what was taken.
 */
export class StalledSenderWatch {
  private isWatching = false
  private silentTicks = 0
  private bytesReceived = 0

  constructor(
    private readonly sender: SpanSender,
    private readonly intake: PoolIntake,
    /** The open offers, with what each holds of the pool. */
    private readonly offers: ReadonlyMap<unknown, { readonly heldBytes: number }>,
  ) {}

  /** Watches for as long as there are offers. */
  start(): void {
    if (this.isWatching) return
    this.isWatching = true
    setTimeout(() => this.tick(), tickMs).unref()
  }

  private tick(): void {
    const { sender, offers } = this
    this.isWatching = false
    if (offers.size === 0) return
    const { bytesReceived } = sender
    const heldBytes = [...offers.values()].reduce((sum, offer) => sum + offer.heldBytes, 0)
    this.silentTicks = heldBytes > 0 && bytesReceived === this.bytesReceived ? this.silentTicks + 1 : 0
    this.bytesReceived = bytesReceived
    if (this.silentTicks < maxSilentTicks || !this.intake.keepsOthersOut(sender, heldBytes)) this.start()
    else {
      const what = `The peer sent nothing for ${maxSilentTicks * tickMs} ms while its spans kept others out of the pool.`
      const error = new RpcError('RESOURCE_EXHAUSTED', `${what} Give the receiver a larger pool.`)
      sender.drop(error, 'has stopped with spans under way')
    }
  }
}
