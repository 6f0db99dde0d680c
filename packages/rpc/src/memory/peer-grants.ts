import { type Direction, type Frame, FrameType, IdTable, protocolError, RpcError } from '@rdma-rpc/core'
import { ChunkScheduler } from './chunk-scheduler.js'
import { decodeGrant, maxGrants } from './grant-frames.js'
import type { MemoryHost } from './host.js'
import { allows, checkAccess, type Granted, Region } from './region.js'

/** What the peer has granted to this end, and which of it is in use. */
export class PeerGrants {
  private readonly open = new IdTable<Granted>()
  private readonly exposed = new Map<string, Granted | undefined>()
  private users = 0
  private readonly schedulers: Partial<Record<Direction, ChunkScheduler>> = {}

  constructor(readonly host: MemoryHost) {}

  get isIdle(): boolean {
    return this.users === 0
  }

  find(id: number): Granted | undefined {
    return this.open.get(id)
  }

  onGrant(frame: Frame): void {
    const granted = decodeGrant(frame)
    if (this.open.get(granted.id) !== undefined) throw protocolError(`it used the grant id ${granted.id} twice`)
    if (this.open.size >= maxGrants) throw protocolError(`it opened more than ${maxGrants} grants`)
    this.open.add(granted)
  }

  onRevoke(id: number): void {
    const granted = this.open.get(id)
    if (granted === undefined || granted.isRevoked) throw protocolError('it revoked a grant that is not open')
    granted.isRevoked = true
    if (granted.users === 0) this.acknowledge(granted)
  }

  /** It stays open until `finishOffered`, but unlike a transfer it does not hold up a graceful close. */
  claimOffered(id: number): Granted {
    const granted = this.open.get(id)
    if (granted === undefined || granted.isRevoked || granted.isOffered || granted.byteLength === 0) {
      throw protocolError('it offered a span without a grant of its own')
    }
    granted.isOffered = true
    granted.users++
    return granted
  }

  finishOffered(granted: Granted): void {
    granted.isRevoked = true
    if (--granted.users > 0) return
    this.open.delete(granted.id)
    this.host.outbox.post(FrameType.revoked, granted.id)
  }

  /** A grant that is gone was revoked during the handshake. */
  nameExposed(name: string, id: number): void {
    this.exposed.set(name, this.open.get(id))
  }

  region(name: string, access: unknown): Region {
    const { host } = this
    checkAccess(access, "A region's access")
    const granted = this.exposed.get(name)
    const quoted = JSON.stringify(String(name))
    if (granted === undefined) {
      const names = [...this.exposed.keys()].slice(0, 20).map((known) => JSON.stringify(known))
      const remedy = names.length > 0 ? `It exposes ${names.join(', ')}.` : 'Add it to the `expose` option there.'
      throw new RpcError('NOT_FOUND', `The peer at ${host.address} exposes no region ${quoted}. ${remedy}`)
    }
    if (!allows(granted.access, access)) {
      const message = `The region ${quoted} is exposed with the access '${granted.access}', not '${access}'.`
      throw new RpcError('PERMISSION_DENIED', message)
    }
    return Region.whole(host, granted, access)
  }

  schedulerFor(direction: Direction): ChunkScheduler {
    this.schedulers[direction] ??= new ChunkScheduler(this.host.link)
    return this.schedulers[direction]
  }

  /** A revocation is not acknowledged between `enter` and `leave`. */
  enter(granted: Granted): void {
    this.users++
    granted.users++
  }

  leave(granted: Granted): void {
    this.users--
    if (--granted.users > 0) return
    if (granted.isRevoked) this.acknowledge(granted)
    this.host.noteProgress()
  }

  private acknowledge(granted: Granted): void {
    this.open.delete(granted.id)
    this.host.outbox.postNow(FrameType.revoked, granted.id)
  }
}
