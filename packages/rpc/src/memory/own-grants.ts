import { performance } from 'node:perf_hooks'
import {
  type Access,
  type Block,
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
import { maxGrants, writeGrant } from './grant-frames.js'
import { checkOpen, type MemoryHost } from './host.js'
import { checkAccess, type Granted, Region } from './region.js'

interface GrantTerms {
  isWanted(): boolean
  /** Its owner has given the memory up, so the peer may keep it where the link allows that. */
  readonly isMoved?: boolean
}

/** Memory that the peer has been told of. Its block is held until the link says that the peer cannot touch it. */
export class OpenGrant implements Granted, Expiring {
  readonly isOurs = true
  readonly addr: bigint
  readonly rkey: number
  readonly byteLength: number
  isRevoked = false
  users = 0
  /** When the key is invalidated, if the peer has not answered a revocation. */
  deadline = Infinity
  watchIndex = -1
  private isWithdrawn = false
  readonly withdrawn: Promise<void>
  private resolveWithdrawn!: () => void

  constructor(
    private readonly host: MemoryHost,
    readonly id: number,
    readonly access: Access,
    private readonly key: LinkGrant,
    readonly hold: Hold,
    /** The peer may keep the memory, so the grant is never ended by force. */
    readonly isMoved: boolean,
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
    this.isRevoked = true
    this.host.outbox.postNow(FrameType.revoke, this.id)
    this.expectAcknowledgement()
    return this.withdrawn
  }

  /** The peer acknowledges an offered span unasked. Returns the id. */
  markOffered(): number {
    this.isRevoked = true
    return this.id
  }

  expectAcknowledgement(): void {
    if (this.isMoved || this.isWithdrawn) return
    this.deadline = performance.now() + this.host.settings.revokeTimeoutMs
    watchDeadline(this)
  }

  withdraw(peerStopped: boolean): void {
    this.isRevoked = true
    this.isWithdrawn = true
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
    let grant: OpenGrant | undefined
    let wasReleased = false
    const hold = holdSpan(span, what, () => {
      wasReleased = true
      void grant?.revoke()
    })
    if (hold.extent.byteLength === 0) {
      hold.end()
      throw new RpcError('INVALID_ARGUMENT', `${what} is empty. Grant at least one byte.`)
    }
    grant = await this.grantHeld(hold, access, { isWanted: () => !wasReleased })
    if (grant !== undefined && !wasReleased) return new GrantedRegion(host, grant)
    void grant?.revoke()
    throw new RpcError('FAILED_PRECONDITION', `${what} was released while it was being granted.`)
  }

  /** Takes the hold over, whatever the outcome. Resolves to nothing if the grant is unwanted by the time it is made. */
  async grantHeld(hold: Hold, access: Access, { isWanted, isMoved }: GrantTerms): Promise<OpenGrant | undefined> {
    const { host } = this
    const { link } = host
    let key: LinkGrant
    let moving: LinkGrant | Promise<LinkGrant> | undefined
    try {
      if (++this.opening + this.open.size > maxGrants) throw tooManyGrants()
      checkOpen(host, 'grant memory')
      if (isMoved) moving = link.grantMoved(hold.extent)
      // Awaited even if it is there at once, so that a release meanwhile has one outcome on every link.
      key = await (moving ?? link.grant(hold.extent, access))
    } catch (error) {
      hold.end()
      throw error
    } finally {
      this.opening--
    }
    const grant = new OpenGrant(host, this.open.nextId(), moving ? 'rw' : access, key, hold, moving !== undefined)
    if (host.closedBy !== undefined || !isWanted()) {
      grant.withdraw(true)
      checkOpen(host, 'grant memory')
      return undefined
    }
    this.open.add(grant)
    // It needs no flush: the peer can use it only after a message that names it.
    host.outbox.send(FrameType.grant, 0, 0, grant.id, writeGrant, grant)
    return grant
  }

  /** A moved block that the peer moves back, as a block again. Undefined if its pool has closed. */
  takeBack(id: number): Block | undefined {
    const grant = this.open.get(id)
    return grant?.isMoved ? grant.hold.toBlock() : undefined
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

function tooManyGrants(): RpcError {
  const limit = `The connection has its limit of ${maxGrants} grants, spans under way and moved blocks`
  return new RpcError('RESOURCE_EXHAUSTED', `${limit}. Revoke some first.`)
}
