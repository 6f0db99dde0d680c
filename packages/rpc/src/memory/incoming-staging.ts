import { type Frame, FrameType, protocolError } from '@rdma-rpc/core'
import type { MemoryAccount } from '../load/memory-budget.js'
import type { Inbox } from '../wire/inbox.js'
import { stagedBodyBytes } from '../wire/message-writer.js'
import type { MemoryHost } from './host.js'
import type { OpenGrant, OwnGrants } from './own-grants.js'
import { areaBytes, pauseStaging, StagingArea } from './staging-memory.js'

export interface StagingHost extends MemoryHost {
  readonly grants: OwnGrants
  readonly inbox: Inbox
  readonly account: MemoryAccount
}

/** Lends the peer an area to write its large messages into, for as long as it sends some, and copies them out of it. */
export class IncomingStaging {
  /** From the request for an area until it is gone again. */
  private isLending = false
  private area: StagingArea | undefined = undefined
  private grant: OpenGrant | undefined = undefined

  constructor(private readonly host: StagingHost) {}

  /** The peer does not wait for the area: it sends frames until it has one. */
  onLargeMessage(): void {
    const { logger, account } = this.host
    if (this.area !== undefined) this.area.wasUsed = true
    if (this.isLending || !account.budget.canSpare(areaBytes)) return
    const opening = StagingArea.open(logger, () => void this.grant?.revoke())
    if (opening === undefined) return
    this.isLending = true
    account.add(areaBytes)
    void opening
      .then((area) => area && this.lend(area))
      .then(() => {
        account.add(-areaBytes)
        this.isLending = false
      })
  }

  onStaged({ memory: { view }, start, length, methodId: slot }: Frame): void {
    const { area, host } = this
    if (area === undefined || length < stagedBodyBytes) throw protocolError('it staged a piece without an area')
    const offset = view.getUint32(start, true)
    const end = offset + view.getUint32(start + 4, true)
    if (end > areaBytes) throw protocolError('a staged piece lies outside its area')
    area.wasUsed = true
    host.inbox.fill(slot, area.bytes.subarray(offset, end))
    host.outbox.post(FrameType.unstaged, offset)
  }

  /** Resolves once the area is gone again. */
  private async lend(area: StagingArea): Promise<void> {
    const { host } = this
    try {
      this.grant = await host.grants.grantHeld(area.hold, 'w', { isWanted: () => true, kind: 'staging' })
      this.area = area
      host.outbox.postNow(FrameType.stage, (this.grant as OpenGrant).id)
      await this.grant?.withdrawn
    } catch (err) {
      if (host.closedBy === undefined) pauseStaging(host.logger, err)
    }
    this.area = this.grant = undefined
    await area.close()
  }
}
