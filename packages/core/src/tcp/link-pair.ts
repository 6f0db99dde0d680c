import { AsyncResource } from 'node:async_hooks'
import type { Socket } from 'node:net'
import { Duplex } from 'node:stream'
import type { Link } from '../link.js'
import { setImmediate } from '../timers.js'
import { SocketReader } from './socket-reader.js'
import { TcpLink } from './tcp-link.js'

/** Both ends of a TCP link whose bytes stay in this thread. They have no handle, so they keep no process alive. */
export function createLinkPair(address: string): [Link, Link] {
  // As over a socket, the receiver does not run in the sender's async context.
  const context = new AsyncResource('rdma-rpc.link-pair')
  const later = (deliver: () => void): void => void setImmediate(() => context.runInAsyncScope(deliver))

  const streamTo = (other: () => Duplex): Duplex =>
    new Duplex({
      allowHalfOpen: false,
      read() {},
      write(chunk: Buffer, _encoding, done) {
        const copy = Buffer.from(chunk)
        later(() => {
          other().push(copy)
          done()
        })
      },
      final(done) {
        other().push(null)
        done()
      },
      destroy(error, done) {
        later(() => other().push(null))
        done(error)
      },
    })

  const first: Duplex = streamTo(() => second)
  const second: Duplex = streamTo(() => first)
  const linkOver = (stream: Duplex): Link => new TcpLink(new SocketReader(() => stream as Socket), address)
  return [linkOver(first), linkOver(second)]
}
