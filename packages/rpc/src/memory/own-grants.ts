import { performance } from 'node:perf_hooks'
import {
  type Access,
  type Expiring,
  FrameType,
  type Hold,
  holdSpan,
  IdTable,
  type LinkGrant,
  protocolError,
  RpcError,
  refuseSurplus,
  unwatchDeadline,
  watchDeadline,
} from '@rdma-rpc/core'
import { grantEncoder, maxGrants } from './grant-frames.js'
import { checkOpen, type MemoryHost } from './host.js'
import { checkAccess, type Granted, Region } from './region.js'

/** Memory that the peer has been told of. Its block is held until the link says that the peer cannot touch it. */
class OpenGrant implements Granted, Expiring {
  readonly isOurs = true
  readonly addr: bigint
  readonly rkey: number
  readonly byteLength: number
  isRevoked = false
  users = 0
  /** When the key is invalidated, if the peer has not answered a revocation. */
  deadline = Infinity
  watchIndex = -1
  private readonly withdrawn: Promise<void>
  private resolveWithdrawn!: () => void

  constructor(
    private readonly host: MemoryHost,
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
    const { outbox, settings } = this.host
    this.isRevoked = true
    outbox.postNow(FrameType.revoke, this.id)
    this.deadline = performance.now() + settings.revokeTimeoutMs
    watchDeadline(this)
    return this.withdrawn
  }

  withdraw(peerStopped: boolean): void {
    this.isRevoked = true
    unwatchDeadline(this)
    const withdrawing = this.key.withdraw(peerStopped)
    if (withdrawing === undefined) this.onWithdrawn()
    else void withdrawing.then(this.onWithdrawn.bind(this))
  }

  expire(): void {
    const { logger, address, settings } = this.host
    logger.warn(
      { peer: address, revokeTimeoutMs: settings.revokeTimeoutMs },
      'The peer has not answered a revocation in time. Invalidating its key. Over shm there is no key, so the memory stays taken until the peer answers.',
    )
    this.withdraw(false)
  }

  private onWithdrawn(): void {
    this.hold.end()
    this.resolveWithdrawn()
  }
}

export class GrantedRegion extends Region {
  readonly #grant: OpenGrant

  constructor(host: MemoryHost, grant: OpenGrant) {
    super({ host, granted: grant, access: grant.access, offset: 0, byteLength: grant.byteLength })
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
export class OwnGrants {
  private readonly open = new IdTable<OpenGrant>()
  private opening = 0

  constructor(readonly host: MemoryHost) {}

  find(id: number): Granted | undefined {
    return this.open.get(id)
  }

  /** `what` names the span in errors. */
  async grant(span: unknown, access: unknown, what: string, surplus: [] = []): Promise<GrantedRegion> {
    const { host } = this
    refuseSurplus('grant()', surplus, 'A grant lasts until revoke()')
    checkAccess(access, "A grant's access")
    checkOpen(host, 'grant memory')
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
      key = await host.link.grant(hold.extent, access)
    } catch (error) {
      hold.end()
      throw error
    } finally {
      this.opening--
    }
    grant = new OpenGrant(host, this.open.nextId(), access, key, hold)
    if (wasReleased || host.closedBy !== undefined) {
      grant.withdraw(true)
      checkOpen(host, 'grant memory')
      throw new RpcError('FAILED_PRECONDITION', `${what} was released while it was being granted.`)
    }
    this.open.add(grant)
    // It needs no flush: the peer can use it only after a message that names it.
    host.outbox.send(FrameType.grant, 0, 0, grant.id, grantEncoder, grant)
    return new GrantedRegion(host, grant)
  }

  onRevoked(id: number): void {
    const grant = this.open.get(id)
    if (grant?.isRevoked !== true) throw protocolError('it acknowledged a revocation that was never asked for')
    this.open.delete(id)
    grant.withdraw(true)
  }

  close(): void {
    for (const grant of this.open.all()) {
      this.open.delete(grant.id)
      grant.withdraw(false)
    }
  }
}
