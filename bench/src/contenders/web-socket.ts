import { once } from 'node:events'
import type { AddressInfo } from 'node:net'
import { WebSocket, WebSocketServer } from 'ws'
import type { Service } from './contender.js'
import { joinHostPort } from './host-port.js'

const options = { perMessageDeflate: false, skipUTF8Validation: true }

export async function serveWebSocket(host: string, onSocket: (socket: WebSocket) => void): Promise<Service> {
  const server = new WebSocketServer({ host, port: 0, ...options }).on('connection', onSocket)
  await once(server, 'listening')
  return { address: `ws://${joinHostPort(host, (server.address() as AddressInfo).port)}` }
}

export async function openWebSocket(address: string): Promise<WebSocket> {
  const socket = new WebSocket(address, options)
  await once(socket, 'open')
  return socket
}
