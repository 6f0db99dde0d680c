import type { Socket } from 'node:net'
import type { Admission, ListenOptions } from '../link.js'
import { protocolVersion } from '../link.js'
import { clearTimeout, performance, setTimeout } from '../timers.js'
import { encodePreamble, readPreamble, Verdict } from './preamble.js'
import { peerAddressOf } from './socket-peer.js'
import { SocketReader, withOnread } from './socket-reader.js'
import { TcpLink } from './tcp-link.js'
import type { TlsAcceptor } from './tls-acceptor.js'

/** Telling a peer why it is refused takes a socket, and perhaps a handshake. Past this many, peers are just dropped. */
const maxRefusalsAtOnce = 128

/** HTTP/2 begins with such a line too. */
const httpRequestLine = /^[A-Z]{3,7} [/*]/
/** Strangers must not be able to fill the log. */
const warningIntervalMs = 60_000

const notHttpText = 'This port speaks rdma-rpc, not HTTP. Use connect() from the rdma-rpc package.\n'
/** Most peers that speak another protocol are browsers and health checks. A TLS client fails on it at once too. */
const answerToOtherProtocols =
  'HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Type: text/plain\r\n' +
  `Content-Length: ${notHttpText.length}\r\n\r\n${notHttpText}`

/** A peer between its accept and its link. */
interface Setup {
  readonly address: string
  /** A string is the reason for a refusal. */
  readonly admission: Admission | string
  readonly timer: NodeJS.Timeout
  socket: Socket
}

/** Turns accepted sockets into links. Every admission is filled or given up exactly once, by whoever ends its set-up. */
export class Acceptor {
  private readonly setups = new Set<Setup>()
  private refusals = 0
  private nextWarningAt = 0

  constructor(
    private readonly options: ListenOptions,
    private readonly tls: TlsAcceptor | undefined,
  ) {}

  /** The socket must not have begun to read. */
  accept(socket: Socket): void {
    const { remoteAddress } = socket.on('error', () => {})
    // A peer that has already reset the connection has no address.
    if (remoteAddress === undefined) return void socket.destroy()
    const admission = this.options.admit()
    if (typeof admission === 'string') {
      if (this.refusals === maxRefusalsAtOnce) return void socket.destroy()
      this.refusals++
    }
    const setup: Setup = {
      address: peerAddressOf(socket),
      admission,
      timer: setTimeout(() => this.drop(setup, 'it took too long'), this.options.setupTimeoutMs),
      socket,
    }
    this.setups.add(setup)
    if (this.tls === undefined)
      return void this.answerPreamble(setup, new SocketReader((onread) => withOnread(socket, onread)), false)
    socket.once('close', () => this.drop(setup, 'it left'))
    this.tls.accept(
      socket,
      (accepted, secured) => void this.answerPreamble(setup, new SocketReader(() => accepted), !secured),
    )
  }

  close(): void {
    for (const setup of this.setups) this.drop(setup, 'the listener closed')
  }

  private async answerPreamble(setup: Setup, input: SocketReader, lacksTls: boolean): Promise<void> {
    const { admission } = setup
    setup.socket = input.socket
    const hello = await readPreamble(input)
    if ('ended' in hello || !this.setups.has(setup)) return this.drop(setup, 'it left')
    if ('foreignBytes' in hello) {
      this.warnIfHttp(setup, hello.foreignBytes)
      return this.refuse(setup, answerToOtherProtocols, 'it speaks another protocol, or TLS unasked')
    }
    if (lacksTls) return this.refuse(setup, encodePreamble(Verdict.needsTls), 'it does not use TLS')
    if (hello.version !== protocolVersion) {
      return this.refuse(setup, encodePreamble(Verdict.otherVersion), `it speaks version ${hello.version}`)
    }
    if (typeof admission === 'string') return this.refuse(setup, encodePreamble(Verdict.full, admission), admission)
    this.finish(setup)
    input.socket.write(encodePreamble(Verdict.accepted))
    admission.fill(new TcpLink(input, setup.address))
  }

  /** A gRPC client cannot show the answer that it gets, so only this end can explain the mistake. */
  private warnIfHttp({ address }: Setup, start: Buffer): void {
    if (!httpRequestLine.test(start.toString('latin1', 0, 16)) || performance.now() < this.nextWarningAt) return
    this.nextWarningAt = performance.now() + warningIntervalMs
    this.options.logger.warn(
      { peer: address },
      'A gRPC or HTTP client has dialled a port that speaks only rdma-rpc. ' +
        'Serve it on another port with serveGrpc() from rdma-rpc/grpc, and point it there.',
    )
  }

  private refuse(setup: Setup, answer: Buffer | string, why: string): void {
    setup.socket.end(answer, () => this.drop(setup, why))
  }

  private drop(setup: Setup, why: string): void {
    if (!this.finish(setup)) return
    setup.socket.destroy()
    if (typeof setup.admission === 'string') this.refusals--
    else setup.admission.giveUp()
    this.options.logger.debug({ peer: setup.address, why }, 'A connection was dropped during set-up.')
  }

  private finish(setup: Setup): boolean {
    clearTimeout(setup.timer)
    return this.setups.delete(setup)
  }
}
