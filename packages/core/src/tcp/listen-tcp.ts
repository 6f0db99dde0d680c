import { once } from 'node:events'
import { type AddressInfo, createServer } from 'node:net'
import type { TlsOptions } from 'node:tls'
import { formatAddress, type HostPort } from '../address.js'
import { messageOf } from '../errors.js'
import type { LinkListener, ListenOptions } from '../link.js'
import type { Logger } from '../logger.js'
import { Acceptor } from './acceptor.js'
import { listenError, tlsOptionsError } from './setup-errors.js'
import { TlsGate } from './tls-gate.js'

/** With Node's 511, part of a fleet that reconnects at once waits a second for its SYN to be sent again. */
const backlog = 4096

export async function listenTcp(
  { host, port }: HostPort,
  options: ListenOptions & { tls?: TlsOptions | undefined },
): Promise<LinkListener> {
  const wanted = formatAddress({ scheme: 'tcp', host, port })
  const acceptor = new Acceptor(options, options.tls && createGate(options.tls, options.logger, wanted))
  const server = createServer({ pauseOnConnect: true, noDelay: true }, (socket) => acceptor.accept(socket))
  try {
    await once(server.listen({ host, port, backlog }), 'listening')
  } catch (cause) {
    throw listenError(wanted, cause)
  }
  const address = formatAddress({ scheme: 'tcp', host, port: (server.address() as AddressInfo).port })
  server.on('error', (error) =>
    options.logger.warn({ address, error: messageOf(error) }, 'Cannot accept a connection.'),
  )
  return {
    address,
    async close() {
      // The port is free at once. The callback would wait for the links too.
      server.close()
      acceptor.close()
    },
  }
}

function createGate(tls: TlsOptions, logger: Logger, address: string): TlsGate {
  try {
    return new TlsGate(tls, logger)
  } catch (cause) {
    throw tlsOptionsError(`Cannot listen on ${address}`, cause)
  }
}
