import type { Socket } from 'node:net'
import type { PeerCertificate, TLSSocket } from 'node:tls'
import { formatAddress } from '../address.js'

/** For an accepted socket. An IPv4 client of a dual-stack listener gets its plain address. */
export function peerAddressOf({ remoteAddress = '', remotePort = 0 }: Socket): string {
  return formatAddress({ scheme: 'tcp', host: remoteAddress.replace(/^::ffff:(?=\d+\.)/i, ''), port: remotePort })
}

export function verifiedCertificate(socket: Partial<TLSSocket>): PeerCertificate | undefined {
  const certificate = socket.authorized ? socket.getPeerCertificate?.() : undefined
  return certificate?.raw === undefined ? undefined : certificate
}
