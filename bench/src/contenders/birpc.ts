import { type ChannelOptions, createBirpc } from 'birpc'
import type { WebSocket } from 'ws'
import type { Entry } from '../load/payloads.js'
import type { Contender } from './contender.js'
import { msgpack } from './msgpack.js'
import { openWebSocket, serveWebSocket } from './web-socket.js'

const functions = { echo: (entry: Entry) => entry }

function over(socket: WebSocket): ChannelOptions & { timeout: number } {
  return {
    post: (data) => socket.send(data),
    on: (listener) => socket.on('message', listener),
    serialize: (message) => msgpack.pack(message),
    deserialize: (data) => msgpack.unpack(data),
    // No other contender pays for a timer on each call.
    timeout: -1,
  }
}

export const birpc: Contender = {
  serve: (host) => serveWebSocket(host, (socket) => createBirpc(functions, over(socket))),

  async connect(address) {
    const socket = await openWebSocket(address)
    const { echo } = createBirpc<typeof functions>({}, over(socket))
    return { echo, close: () => socket.close() }
  },
}
