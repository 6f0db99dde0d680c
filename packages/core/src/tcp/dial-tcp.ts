import { connect, isIP } from 'node:net'
import type { ConnectionOptions, TLSSocket } from 'node:tls'
import { formatAddress, type HostPort } from '../address.js'
import { builtins } from '../builtins.js'
import type { DialOptions, Link } from '../link.js'
import { protocolVersion } from '../link.js'
import { encodePreamble, readPreamble, Verdict } from './preamble.js'
import { dialError, type TlsProgress, tlsOptionsError } from './setup-errors.js'
import { SocketReader } from './socket-reader.js'
import { TcpLink } from './tcp-link.js'

export async function dialTcp(
  { host, port }: HostPort,
  { signal, tls }: DialOptions & { tls?: ConnectionOptions | undefined },
): Promise<Link & { readonly remoteIp: string | undefined }> {
  signal.throwIfAborted()
  const address = formatAddress({ scheme: 'tcp', host, port })
  const input = new SocketReader((onread) =>
    tls ? openTls({ host, port }, tls, address) : connect({ host, port, onread }),
  )
  const { socket } = input
  let progress: TlsProgress = tls ? 'started' : 'none'
  socket.once(tls ? 'secureConnect' : 'connect', () => {
    if (tls) progress = 'secured'
    socket.setNoDelay(true).write(encodePreamble(Verdict.accepted))
  })

  const abort = (): void => void socket.destroy()
  signal.addEventListener('abort', abort)
  const answer = await readPreamble(input)
  signal.removeEventListener('abort', abort)

  const accepted = 'verdict' in answer && answer.verdict === Verdict.accepted && answer.version === protocolVersion
  if (accepted && !signal.aborted) return new TcpLink(input, address)
  socket.destroy()
  signal.throwIfAborted()
  if (progress === 'started' && (socket as Partial<TLSSocket>).authorizationError) progress = 'rejected'
  throw dialError(address, answer, progress)
}

function openTls({ host, port }: HostPort, tls: ConnectionOptions, address: string): TLSSocket {
  try {
    // Node sends no server name unless told to, and an IP address is not allowed as one.
    return builtins.tls.connect({ ...(isIP(host) ? {} : { servername: host }), ...tls, host, port })
  } catch (cause) {
    throw tlsOptionsError(`Cannot connect to ${address}`, cause)
  }
}
