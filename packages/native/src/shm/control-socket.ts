import { readFileSync } from 'node:fs'
import { Queue, RpcError, toRpcError } from '@rdma-rpc/core'
import { isSystemError } from '../addon.js'
import { MemfdSlab } from '../memory/memfd-slab.js'
import { bindings, type SocketHandle } from './bindings.js'
import { decodePacket, encodePacket, type Packet } from './protocol.js'

export interface PacketReceiver {
  /** May throw, for a packet that breaks the protocol. */
  onPacket(packet: Packet): void
  onFault(error: RpcError): void
  /** Whether it has more to send after the peer's end, and closes the socket itself. */
  readonly needsSocket?: boolean
  /** The peer has promised to touch no shared memory again, or is dead. The socket has closed, unless it is needed. */
  onEnd(): void
}

interface Outgoing {
  readonly bytes: Buffer
  readonly attachment: number
  readonly resolve: () => void
  readonly reject: (error: unknown) => void
}

const packetsPerTurn = 64

/** The Unix socket beside a pair of rings. It keeps the process alive while it is open. */
export class ControlSocket {
  receiver: PacketReceiver | undefined = undefined
  private readonly native = bindings()
  private readonly outbox = new Queue<Outgoing>()
  private closed = false
  private peerHasEnded = false

  constructor(readonly handle: SocketHandle) {
    this.native.socketSetListener(handle, () => {
      this.sendQueued()
      this.receive(packetsPerTurn)
    })
  }

  /** The peer's process and user, as of when it connected or began to listen. */
  peer(): { readonly pid: number; readonly uid: number; readonly isSameUser: boolean } {
    const { pid, uid } = this.native.socketPeer(this.handle)
    return { pid, uid, isSameUser: uid === process.geteuid?.() && !standsForAnyUser(uid) }
  }

  /** Resolves once the peer can receive the packet, or is gone. `attachment` must stay open until then. */
  send(packet: Packet, attachment?: MemfdSlab): Promise<void> {
    return new Promise((resolve, reject) => {
      if (this.closed) return resolve()
      this.outbox.push({ bytes: encodePacket(packet), attachment: attachment?.fd ?? -1, resolve, reject })
      this.sendQueued()
    })
  }

  /** Hands the receiver up to `limit` of the packets that have arrived. */
  receive(limit: number): void {
    for (let count = 0; count < limit && !this.closed && !this.peerHasEnded; count++) {
      const bytes = this.native.socketReceive(this.handle)
      if (bytes === undefined) return
      if (bytes.length > 0) {
        this.dispatch(bytes)
      } else {
        this.peerHasEnded = true
        if (this.receiver?.needsSocket === true) this.watch()
        else this.close()
        this.receiver?.onEnd()
      }
    }
  }

  /** Maps the memory that came with the packet that is being handled. Only with its descriptor can it be passed on. */
  mapAttachment(byteLength: number, keepsDescriptor = false): MemfdSlab {
    const fd = this.native.socketTakeAttachment(this.handle)
    if (fd < 0) {
      const why = 'its descriptor did not arrive, as happens at the limit on open files'
      throw new RpcError('RESOURCE_EXHAUSTED', `Cannot map the peer's memory: ${why}. Raise it with \`ulimit -n\`.`)
    }
    const slab = MemfdSlab.adopt(fd, byteLength)
    if (!keepsDescriptor) slab.closeDescriptor()
    return slab
  }

  /** Shows the peer the end of the connection, and goes on listening for the peer's own. */
  shutdown(): void {
    this.dropQueued()
    this.native.socketShutdown(this.handle)
  }

  unref(): void {
    this.native.socketUnref(this.handle)
  }

  close(): void {
    this.closed = true
    this.dropQueued()
    this.native.socketClose(this.handle)
  }

  private dispatch(bytes: Buffer): void {
    try {
      const packet = decodePacket(bytes)
      if (packet !== undefined) this.receiver?.onPacket(packet)
    } catch (error) {
      this.receiver?.onFault(toRpcError(error, 'INTERNAL', 'Cannot set up shared memory'))
    }
  }

  private sendQueued(): void {
    for (let next = this.outbox.peek(); next !== undefined; next = this.outbox.peek()) {
      try {
        if (!this.native.socketSend(this.handle, next.bytes, next.attachment)) break
        next.resolve()
      } catch (error) {
        if (isSystemError(error) && (error.code === 'EPIPE' || error.code === 'ECONNRESET')) next.resolve()
        else next.reject(error)
      }
      this.outbox.shift()
    }
    this.watch()
  }

  private dropQueued(): void {
    for (const { resolve } of this.outbox.takeAll()) resolve()
    this.watch()
  }

  private watch(): void {
    this.native.socketWatch(this.handle, !this.peerHasEnded, this.outbox.length > 0)
  }
}

const overflowUid = 65534

/** Within a user namespace, every user from outside it appears as `nobody`. */
function standsForAnyUser(uid: number): boolean {
  if (uid !== overflowUid) return false
  try {
    return !/^\s*0\s+0\s+4294967295\s*$/.test(readFileSync('/proc/self/uid_map', 'latin1'))
  } catch (error) {
    // A kernel without user namespaces has no such file.
    return !isSystemError(error) || error.code !== 'ENOENT'
  }
}
