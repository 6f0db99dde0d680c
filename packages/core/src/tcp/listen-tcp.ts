import { once } from 'node:events'
import { type AddressInfo, createServer } from 'node:net'
import type { TlsOptions } from 'node:tls'
import { formatAddress, type HostPort } from '../address.js'
import { lacksDescriptors, ShortageWarning } from '../descriptors.js'
import { messageOf } from '../errors.js'
import type { LinkListener, ListenOptions } from '../link.js'
import type { Logger } from '../logger.js'
import { clearInterval, setInterval } from '../timers.js'
import { Acceptor } from './acceptor.js'
import { listenError, tlsOptionsError } from './setup-errors.js'
import { TlsAcceptor } from './tls-acceptor.js'

/** With Node's 511, some of many clients that reconnect at once wait a second for their SYN to be sent again. */
const backlog = 4096
const descriptorCheckMs = 2000

export async function listenTcp(
  where: HostPort,
  options: ListenOptions & { tls?: TlsOptions | undefined },
): Promise<LinkListener> {
  const tls = options.tls && createTlsAcceptor(options.tls, options.logger, formatAddress({ ...where, scheme: 'tcp' }))
  return listenForSockets(where, options.logger, new Acceptor(options, tls))
}

/** The acceptor gets each socket paused. Closing the listener leaves the accepted sockets to it. */
export async function listenForSockets(
  { host, port }: HostPort,
  logger: Logger,
  acceptor: Pick<Acceptor, 'accept' | 'close'>,
): Promise<LinkListener> {
  const wanted = formatAddress({ scheme: 'tcp', host, port })
  const server = createServer({ pauseOnConnect: true, noDelay: true }, (socket) => acceptor.accept(socket))
  try {
    await once(server.listen({ host, port, backlog }), 'listening')
  } catch (cause) {
    throw listenError(wanted, cause)
  }
  const address = formatAddress({ scheme: 'tcp', host, port: (server.address() as AddressInfo).port })
  server.on('error', (error) => logger.warn({ address, error: messageOf(error) }, 'Cannot accept a connection.'))
  // Without a free descriptor libuv drops each new connection and reports nothing, so the listener has to look.
  const shortage = new ShortageWarning((message) => logger.warn({ address }, message))
  const checkDescriptors = (): void => shortage.update(lacksDescriptors())
  const checking = setInterval(checkDescriptors, descriptorCheckMs).unref()
  server.on('connection', checkDescriptors)
  return {
    address,
    async close() {
      // The port is free at once. The callback would wait for the links too.
      server.close()
      clearInterval(checking)
      acceptor.close()
    },
  }
}

export function createTlsAcceptor(tls: TlsOptions, logger: Logger, address: string): TlsAcceptor {
  try {
    return new TlsAcceptor(tls, logger)
  } catch (cause) {
    throw tlsOptionsError(`Cannot listen on ${address}`, cause)
  }
}
