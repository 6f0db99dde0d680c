import { performance } from 'node:perf_hooks'
import {
  type Access,
  FrameType,
  type Hold,
  holdSpan,
  IdTable,
  type LinkGrant,
  protocolError,
  RpcError,
  refuseSurplus,
} from '@rdma-rpc/core'
import type { Session } from '../session/session.js'
import { grantBody, maxGrants } from './grant-frames.js'
import { checkAccess, type Granted, Region } from './region.js'

const maxGrantId = 2 ** 30 - 1

/** Memory that the peer has been told of. Its block is held until the link says that the peer cannot touch it. */
class OpenGrant implements Granted {
  readonly isOurs = true
  readonly addr: bigint
  readonly rkey: number
  readonly byteLength: number
  isRevoked = false
  users = 0
  /** When force is used, from the revocation until it is withdrawn. */
  deadline = Infinity
  private readonly withdrawn: Promise<void>
  private resolveWithdrawn!: () => void

  constructor(
    private readonly session: Session,
    readonly id: number,
    readonly access: Access,
    private readonly key: LinkGrant,
    private readonly hold: Hold,
  ) {
    this.addr = key.addr
    this.rkey = key.rkey
    this.byteLength = hold.extent.byteLength
    this.withdrawn = new Promise((resolve) => {
      this.resolveWithdrawn = resolve
    })
  }

  /** It asks first, because a peer that touches an invalid key loses its queue pair. */
  revoke(): Promise<void> {
    if (this.isRevoked) return this.withdrawn
    const { outbox, settings, grants } = this.session
    this.isRevoked = true
    outbox.signal(FrameType.revoke, this.id)
    this.deadline = performance.now() + settings.revokeTimeoutMs
    grants.checkWithin(settings.revokeTimeoutMs)
    return this.withdrawn
  }

  withdraw(peerStopped: boolean): void {
    this.isRevoked = true
    this.deadline = Infinity
    const withdrawing = this.key.withdraw(peerStopped)
    if (withdrawing === undefined) this.onWithdrawn()
    else void withdrawing.then(this.onWithdrawn.bind(this))
  }

  force(): void {
    const { logger, address, settings } = this.session
    const fields = { peer: address, revokeTimeoutMs: settings.revokeTimeoutMs }
    logger.warn(fields, 'The peer has not answered a revocation in time. Using force, where the link has any.')
    this.withdraw(false)
  }

  private onWithdrawn(): void {
    this.hold.end()
    this.resolveWithdrawn()
  }
}

export class GrantedRegion extends Region {
  readonly #grant: OpenGrant

  constructor(session: Session, grant: OpenGrant) {
    super({ session, granted: grant, access: grant.access, offset: 0, byteLength: grant.byteLength })
    this.#grant = grant
  }

  revoke(): Promise<void> {
    return this.#grant.revoke()
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.revoke()
  }
}

/** What this end has granted on one connection. A grant stays listed until the peer has acknowledged its end. */
export class Grants {
  private readonly open = new IdTable<OpenGrant>()
  private opening = 0
  private lastId = 0
  private timer: NodeJS.Timeout | undefined

  constructor(private readonly session: Session) {}

  find(id: number): Granted | undefined {
    return this.open.get(id)
  }

  /** `what` names the span in errors. */
  async grant(span: unknown, access: unknown, what: string, surplus: [] = []): Promise<GrantedRegion> {
    const { session } = this
    refuseSurplus('grant()', surplus, 'A grant lasts until revoke()')
    checkAccess(access, "A grant's access")
    session.checkOpen('grant memory')
    if (this.open.size + this.opening >= maxGrants) {
      throw new RpcError(
        'RESOURCE_EXHAUSTED',
        `The connection has its limit of ${maxGrants} grants. Revoke some first.`,
      )
    }
    let grant: OpenGrant | undefined
    let wasReleased = false
    const hold = holdSpan(span, what, () => {
      wasReleased = true
      void grant?.revoke()
    })
    let key: LinkGrant
    this.opening++
    try {
      if (hold.extent.byteLength === 0)
        throw new RpcError('INVALID_ARGUMENT', `${what} is empty. Grant at least one byte.`)
      // Awaited even if it is there at once, so that a release meanwhile has one outcome on every link.
      key = await session.link.grant(hold.extent, access)
    } catch (error) {
      hold.end()
      throw error
    } finally {
      this.opening--
    }
    grant = new OpenGrant(session, this.nextId(), access, key, hold)
    if (wasReleased || session.isClosed) {
      grant.withdraw(true)
      session.checkOpen('grant memory')
      throw new RpcError('FAILED_PRECONDITION', `${what} was released while it was being granted.`)
    }
    this.open.add(grant)
    // It needs no flush: the peer can use it only after a message that names it.
    session.outbox.postFixed(FrameType.grant, grant.id, grantBody, grant)
    return new GrantedRegion(session, grant)
  }

  onRevoked(id: number): void {
    const grant = this.open.get(id)
    if (grant?.isRevoked !== true) throw protocolError('it acknowledged a revocation that was never asked for')
    this.open.delete(id)
    grant.withdraw(true)
  }

  /** All revocations have one timeout, so a timer that is running is due first. It is never cleared early. */
  checkWithin(waitMs: number): void {
    this.timer ??= setTimeout(this.forceOverdue.bind(this), waitMs)
  }

  close(): void {
    clearTimeout(this.timer)
    for (const grant of this.open.all()) {
      this.open.delete(grant.id)
      grant.withdraw(false)
    }
  }

  private forceOverdue(): void {
    const now = performance.now()
    let next = Infinity
    this.timer = undefined
    for (const grant of this.open.all()) {
      if (grant.deadline <= now) grant.force()
      else next = Math.min(next, grant.deadline)
    }
    if (next === Infinity || this.session.isClosed) return
    clearTimeout(this.timer)
    this.timer = setTimeout(() => this.forceOverdue(), next - now)
  }

  private nextId(): number {
    do this.lastId = (this.lastId % maxGrantId) + 1
    while (this.open.get(this.lastId) !== undefined)
    return this.lastId
  }
}
