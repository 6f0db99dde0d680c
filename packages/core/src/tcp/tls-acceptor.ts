import type { Socket } from 'node:net'
import type { Server, TLSSocket, TlsOptions } from 'node:tls'
import { builtins } from '../builtins.js'
import { messageOf } from '../errors.js'
import type { Logger } from '../logger.js'
import { tlsHandshakeByte } from './preamble.js'

/** Runs the server's side of TLS on sockets that were accepted elsewhere, so that admission can come first. */
export class TlsAcceptor {
  private readonly server: Server
  private readonly handshakes = new Map<string, (secured: TLSSocket) => void>()

  /** Throws if the options are not usable. */
  constructor(options: TlsOptions, logger: Logger) {
    if (!(options.cert && options.key) && !options.pfx && !options.SNICallback && !options.pskCallback) {
      throw new Error('they hold no certificate and key')
    }
    this.server = builtins.tls
      .createServer(options)
      .on('secureConnection', (secured) => {
        const onSecured = this.handshakes.get(endpointsOf(secured))
        if (onSecured === undefined) secured.destroy()
        else onSecured(secured)
      })
      .on('tlsClientError', (error, socket) => {
        logger.info({ error: messageOf(socket.authorizationError ?? error) }, 'A client failed the TLS handshake.')
        socket.destroy()
      })
  }

  /**
   * Calls back with the secured socket, or with `socket` itself if the peer does not begin with TLS. If the handshake
   * fails, `socket` closes instead.
   */
  accept(socket: Socket, onAccepted: (socket: Socket, secured: boolean) => void): void {
    const endpoints = endpointsOf(socket)
    const onSecured = (secured: TLSSocket): void => onAccepted(secured, true)
    socket.once('close', () => {
      if (this.handshakes.get(endpoints) === onSecured) this.handshakes.delete(endpoints)
    })
    socket.once('data', (first: Buffer) => {
      socket.pause().unshift(first)
      if (first[0] !== tlsHandshakeByte) return onAccepted(socket, false)
      this.handshakes.set(endpoints, onSecured)
      this.server.emit('connection', socket)
    })
    socket.resume()
  }
}

/** The only public thing that ties a TLS socket to the socket beneath it. */
function endpointsOf(socket: Socket): string {
  return `${socket.remoteAddress} ${socket.remotePort} ${socket.localAddress}`
}
