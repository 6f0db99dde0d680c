import { once } from 'node:events'
import { connect, createServer, type Socket } from 'node:net'
import type { ConnectionOptions, TlsOptions } from 'node:tls'
import { onTestFinished } from 'vitest'
import { BlockPool, dialTcp, HeapMemory, holdSpan, listenTcp } from '../index.js'
import { End, type LinkSubject, linkOptions, listen, until } from '../link-contract/harness.fixture.js'
import { encodePreamble, Verdict } from './preamble.js'

const host = '127.0.0.1'
export const portOf = (address: string) => Number(new URL(address).port)

export function tcpSubject(server?: TlsOptions, client?: ConnectionOptions): LinkSubject {
  return {
    listen: (options) => listenTcp({ host, port: 0 }, { ...options, tls: server }),
    dial: (address, options) => dialTcp({ host, port: portOf(address) }, { ...options, tls: client }),
    createPool: (bytes) => new BlockPool(new HeapMemory(bytes), linkOptions.logger),
    holdSpan,
  }
}

/** A bare socket that keeps what it receives. */
export async function rawClient(address: string) {
  const socket = connect({ host, port: portOf(address), noDelay: true }).on('error', () => {})
  onTestFinished(() => void socket.destroy())
  const chunks: Buffer[] = []
  socket.on('data', (chunk) => chunks.push(chunk))
  const closed = new Promise((resolve) => socket.once('close', resolve))
  await once(socket, 'connect')
  return { socket, closed, received: () => Buffer.concat(chunks) }
}

/** A started link whose peer is a bare socket. `received` leaves out the preamble. */
export async function rawPeer() {
  const { listener, seen } = await listen(tcpSubject())
  const raw = await rawClient(listener.address)
  const hello = encodePreamble(Verdict.accepted)
  raw.socket.write(hello)
  await until(() => seen.links.length === 1)
  return { ...raw, received: () => raw.received().subarray(hello.length), end: new End(seen.links[0]).start() }
}

/** Returns the address of a server that is not ours. */
export async function rawServer(onSocket: (socket: Socket) => void): Promise<string> {
  const server = createServer((socket) => onSocket(socket.on('error', () => {}).resume()))
  onTestFinished(() => void server.close())
  await once(server.listen(0, host), 'listening')
  return `tcp://${host}:${server.address().port}`
}

// Written from docs/protocol/tcp.md, not with the link's own helpers.
export const u32 = (value: number) => Buffer.from(Uint32Array.of(value).buffer)
export const u64 = (value: bigint) => Buffer.from(BigUint64Array.of(value).buffer)
export function record(type: number, ...parts: Uint8Array[]): Buffer {
  const body = Buffer.concat(parts)
  return Buffer.concat([u32(type + body.length * 256), body])
}
