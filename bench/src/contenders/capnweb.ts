// Cap'n Web keeps its own JSON encoding, which is part of its protocol.
import { newWebSocketRpcSession, RpcTarget } from 'capnweb'
import { WebSocket } from 'ws'
import type { Entry } from '../load/payloads.js'
import type { Contender } from './contender.js'
import { openWebSocket, serveWebSocket } from './web-socket.js'

type StandardSocket = Parameters<typeof newWebSocketRpcSession>[0]

// It reads constants from the global class, which Node 20 lacks.
Object.assign(globalThis, { WebSocket })

class Echo extends RpcTarget {
  echo(entry: Entry): Entry {
    return entry
  }
}

export const capnWeb: Contender = {
  serve: (host) =>
    serveWebSocket(host, (socket) => newWebSocketRpcSession(socket as unknown as StandardSocket, new Echo())),

  async connect(address) {
    const socket = await openWebSocket(address)
    const stub = newWebSocketRpcSession<Echo>(socket as unknown as StandardSocket)
    return { echo: (entry) => stub.echo(entry), close: () => socket.close() }
  },
}
