import {
  type Admission,
  clearTimeout,
  isOutOfDescriptors,
  type LinkListener,
  type ListenOptions,
  messageOf,
  protocolVersion,
  RpcError,
  ShortageWarning,
  setTimeout,
} from '@rdma-rpc/core'
import { isSystemError } from '../addon.js'
import { MemfdSlab } from '../memory/memfd-slab.js'
import { bindings, type SocketHandle } from './bindings.js'
import { ControlSocket } from './control-socket.js'
import { sharedBytes, socketName } from './protocol.js'
import { ShmLink } from './shm-link.js'

const acceptsPerTurn = 16
const acceptRetryMs = 100

export async function listenShm(name: string, options: ListenOptions): Promise<LinkListener> {
  return new ShmListener(name, options)
}

/** The listener speaks first and awaits no answer, so no peer can hold a link half set up. */
class ShmListener implements LinkListener {
  readonly address: string
  private readonly native = bindings()
  private readonly socket: SocketHandle
  private readonly shortage = new ShortageWarning((message) =>
    this.options.logger.warn({ address: this.address }, message),
  )
  private retry: NodeJS.Timeout | undefined = undefined
  private closed = false

  constructor(
    name: string,
    private readonly options: ListenOptions,
  ) {
    this.address = `shm://${name}`
    try {
      this.socket = this.native.socketListen(socketName(name))
    } catch (cause) {
      const inUse = isSystemError(cause) && cause.code === 'EADDRINUSE'
      const remedy = inUse ? ' The name is in use: stop its server, or choose another.' : ''
      throw new RpcError('UNAVAILABLE', `Cannot listen on ${this.address} (${messageOf(cause)}).${remedy}`, { cause })
    }
    this.native.socketSetListener(this.socket, () => this.acceptSome())
  }

  async close(): Promise<void> {
    this.closed = true
    clearTimeout(this.retry)
    this.native.socketClose(this.socket)
  }

  private acceptSome(): void {
    for (let count = 0; count < acceptsPerTurn && !this.closed; count++) {
      const accepted = this.accept()
      if (accepted === undefined) return
      this.admit(new ControlSocket(accepted))
    }
  }

  private accept(): SocketHandle | undefined {
    try {
      const accepted = this.native.socketAccept(this.socket)
      this.shortage.update(false)
      return accepted
    } catch (error) {
      // The connection stays in the backlog, and would wake the event loop without end.
      this.native.socketWatch(this.socket, false, false)
      this.retry = setTimeout(() => this.native.socketWatch(this.socket, true, false), acceptRetryMs)
      if (isOutOfDescriptors(error)) this.shortage.update(true)
      else this.options.logger.warn({ err: error, address: this.address }, 'Cannot accept a connection.')
      return undefined
    }
  }

  private admit(socket: ControlSocket): void {
    const { uid, pid, isSameUser } = socket.peer()
    if (!isSameUser) {
      this.options.logger.warn({ address: this.address, uid, pid }, 'Refused a connection from another user.')
      refuse(socket, 'shared memory is for processes of one user.')
      return
    }
    const admission = this.options.admit()
    if (typeof admission === 'string') refuse(socket, admission)
    else void this.welcome(socket, admission)
  }

  private async welcome(socket: ControlSocket, admission: Admission): Promise<void> {
    const { address, options } = this
    let memory: MemfdSlab | undefined
    let link: ShmLink
    try {
      memory = MemfdSlab.create(sharedBytes)
      // A new socket has room, so this settles before any other event.
      await socket.send({ kind: 'welcome', version: protocolVersion }, memory)
      memory.closeDescriptor()
      link = new ShmLink(address, socket, memory, { isListener: true, poll: options.poll })
    } catch (error) {
      options.logger.warn({ err: error, address }, 'Cannot set up shared memory for a connection.')
      void memory?.close()
      refuse(socket, messageOf(error))
      admission.giveUp()
      return
    }
    admission.fill(link)
  }
}

function refuse(socket: ControlSocket, reason: string): void {
  // Without the reason, the peer still sees the connection end.
  socket.send({ kind: 'refusal', reason }).catch(() => {})
  socket.close()
}
