import {
  type DialOptions,
  isOutOfDescriptors,
  type Link,
  messageOf,
  protocolError,
  protocolVersion,
  RpcError,
  sleep,
} from '@rdma-rpc/core'
import { isSystemError } from '../addon.js'
import { bindings } from './bindings.js'
import { ControlSocket } from './control-socket.js'
import { type Packet, sharedBytes, socketName } from './protocol.js'
import { ShmLink } from './shm-link.js'

const backlogRetryMs = 5

export async function dialShm(name: string, options: DialOptions): Promise<Link> {
  const address = `shm://${name}`
  for (;;) {
    options.signal.throwIfAborted()
    const socket = connect(name, address)
    if (socket !== undefined) return awaitWelcome(socket, address, options)
    await sleep(backlogRetryMs)
  }
}

/** Undefined while the listener's backlog is full. */
function connect(name: string, address: string): ControlSocket | undefined {
  const native = bindings()
  try {
    return new ControlSocket(native.socketConnect(socketName(name)))
  } catch (cause) {
    const code = isSystemError(cause) ? cause.code : undefined
    if (code === 'EAGAIN') return undefined
    const failed = `Cannot connect to ${address} (${messageOf(cause)})`
    if (isOutOfDescriptors(cause)) {
      throw new RpcError('RESOURCE_EXHAUSTED', `${failed}. Raise the limit on open files with \`ulimit -n\`.`, {
        cause,
      })
    }
    const remedy = 'Check that a server listens under that name, on this host and in this network namespace.'
    throw new RpcError('UNAVAILABLE', `${failed}. ${remedy}`, { cause })
  }
}

function awaitWelcome(socket: ControlSocket, address: string, { signal, poll }: DialOptions): Promise<Link> {
  return new Promise((resolve, reject) => {
    const onAbort = (): void => fail(signal.reason)
    const fail = (error: unknown): void => {
      signal.removeEventListener('abort', onAbort)
      socket.close()
      reject(error)
    }
    const { uid, isSameUser } = socket.peer()
    if (!isSameUser) {
      const why = `its server runs as another user (uid ${uid}), and shared memory would expose each to the other`
      const remedy = 'Run both as one user, or use tcp:// or rdma://.'
      return fail(new RpcError('PERMISSION_DENIED', `Cannot connect to ${address}: ${why}. ${remedy}`))
    }
    signal.addEventListener('abort', onAbort)
    socket.receiver = {
      onPacket(packet) {
        checkWelcome(packet, address)
        const memory = socket.mapAttachment(sharedBytes)
        try {
          resolve(new ShmLink(address, socket, memory, { isListener: false, poll }))
        } catch (error) {
          void memory.close()
          throw error
        }
        signal.removeEventListener('abort', onAbort)
      },
      onFault: fail,
      onEnd: () => fail(new RpcError('UNAVAILABLE', `Cannot connect to ${address}: its server closed the connection.`)),
    }
  })
}

function checkWelcome(packet: Packet, address: string): void {
  if (packet.kind === 'refusal') {
    throw new RpcError('RESOURCE_EXHAUSTED', `The server at ${address} refused the connection: ${packet.reason}`)
  }
  if (packet.kind !== 'welcome') throw protocolError('it did not begin with a welcome')
  if (packet.version !== protocolVersion) {
    const why = `it speaks version ${packet.version} of the protocol, and this end version ${protocolVersion}`
    throw new RpcError(
      'FAILED_PRECONDITION',
      `Cannot connect to ${address}: ${why}. Upgrade rdma-rpc on the older end.`,
    )
  }
}
