// DEALER to DEALER, which spares the routing frame: one pair of sockets for calls, and one for the feed.
import { randomUUID } from 'node:crypto'
import { Dealer } from 'zeromq'
import { MESSAGE_BYTES, numberMessage } from '../load/payloads.js'
import type { Contender } from './contender.js'
import { joinHostPort } from './host-port.js'
import { createCaller, createResponder, type Deliver, type Message } from './minimal-rpc.js'
import { msgpack } from './msgpack.js'

/** With no timeout and no high-water mark a send finishes at once, so concurrent calls need no queue of their own. */
function createSocket(address: string): Dealer {
  const ipv6 = address.includes('[')
  return new Dealer({ sendTimeout: 0, sendHighWaterMark: 0, receiveHighWaterMark: 0, linger: 0, ipv6 })
}

async function forEachMessage(socket: Dealer, onMessage: (message: Buffer) => void): Promise<void> {
  for await (const [message] of socket) onMessage(message as Buffer)
}

function sender(socket: Dealer): Deliver {
  return (...message) => void socket.send(msgpack.pack(message))
}

function receive(socket: Dealer, deliver: Deliver): void {
  void forEachMessage(socket, (bytes) => deliver(...(msgpack.unpack(bytes) as Message)))
}

export function zeromq(scheme: 'tcp' | 'ipc'): Contender {
  async function bind(host: string): Promise<Dealer> {
    const address = scheme === 'tcp' ? `tcp://${joinHostPort(host, '*')}` : `ipc://@bench-${randomUUID()}`
    const socket = createSocket(address)
    await socket.bind(address)
    return socket
  }

  return {
    async serve(host) {
      const [calls, feed] = [await bind(host), await bind(host)]
      receive(calls, createResponder(sender(calls)))
      void forEachMessage(feed, (request) => {
        const count: number = msgpack.unpack(request)
        // zeromq.js copies a message this small, so the buffer can be used again.
        const message = Buffer.alloc(MESSAGE_BYTES)
        for (let index = 0; index < count; index++) void feed.send(numberMessage(message, index))
      })
      return { address: `${calls.lastEndpoint} ${feed.lastEndpoint}` }
    },

    async connect(address) {
      const [calls, feed] = address.split(' ').map((endpoint) => {
        const socket = createSocket(endpoint)
        socket.connect(endpoint)
        return socket
      }) as [Dealer, Dealer]
      const caller = createCaller(sender(calls))
      receive(calls, caller.settle)
      return {
        ...caller,
        async feed(count, onMessage) {
          await feed.send(msgpack.pack(count))
          for (let index = 0; index < count; index++) onMessage((await feed.receive())[0] as Buffer)
        },
        close() {
          calls.close()
          feed.close()
        },
      }
    },
  }
}
