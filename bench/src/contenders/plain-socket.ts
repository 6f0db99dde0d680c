// What one would write by hand: node:net, a length prefix, msgpackr, and one write per tick.
import { once } from 'node:events'
import { type AddressInfo, connect, createServer, type Socket } from 'node:net'
import tls from 'node:tls'
import type { Contender } from './contender.js'
import { joinHostPort, splitHostPort, uniqueName } from './host-port.js'
import { createCaller, createResponder, type Deliver } from './minimal-rpc.js'
import { msgpack } from './msgpack.js'

// A header holds the body's length, the call id and the method.
const ID_AT = 4
const METHOD_AT = 8
const HEADER_BYTES = 9
/** Above this, a write of its own costs less than copying the body behind its header. */
const JOIN_LIMIT_BYTES = 32 * 1024

interface Frame {
  id: number
  method: number
  body: Uint8Array
}

const UNIX = 'unix://'

interface Codec {
  pack(message: unknown): Uint8Array
  unpack(bytes: Uint8Array): unknown
}

interface SocketOptions {
  readonly tls?: tls.TlsOptions & tls.ConnectionOptions
  readonly codec?: Codec
  readonly respond?: typeof createResponder
}

/** A Unix socket has an abstract name, which leaves no file behind. */
export function plainSocket(link: 'tcp' | 'unix', options: SocketOptions = {}): Contender {
  const { codec = msgpack, respond = createResponder } = options

  function accept(socket: Socket): void {
    receive(socket.setNoDelay(), codec, respond(createSender(socket, codec)))
    socket.on('error', () => socket.destroy())
  }

  return {
    async serve(host) {
      const server = options.tls ? tls.createServer(options.tls, accept) : createServer(accept)
      const name = uniqueName()
      await once(server.listen(link === 'unix' ? { path: `\0${name}` } : { port: 0, host }), 'listening')
      if (link === 'unix') return { address: UNIX + name }
      return { address: `tcp://${joinHostPort(host, (server.address() as AddressInfo).port)}` }
    },

    async connect(address) {
      const place = link === 'unix' ? { path: `\0${address.slice(UNIX.length)}` } : splitHostPort(address)
      const socket = options.tls ? tls.connect({ ...place, ...options.tls }) : connect(place)
      await once(socket, options.tls ? 'secureConnect' : 'connect')
      const caller = createCaller(createSender(socket.setNoDelay(), codec))
      receive(socket, codec, caller.settle)
      return { ...caller, close: () => void socket.destroy() }
    },
  }
}

function writeHeader(into: Buffer, at: number, { id, method, body }: Frame): Buffer {
  into.writeUInt32LE(body.length, at)
  into.writeUInt32LE(id, at + ID_AT)
  into[at + METHOD_AT] = method
  return into
}

function createSender(socket: Socket, codec: Codec): Deliver {
  let frames: Frame[] = []
  let bytes = 0

  function flush(): void {
    const joined = Buffer.allocUnsafe(bytes)
    let at = 0
    for (const frame of frames) {
      writeHeader(joined, at, frame).set(frame.body, at + HEADER_BYTES)
      at += HEADER_BYTES + frame.body.length
    }
    frames = []
    bytes = 0
    socket.write(joined)
  }

  function writeAlone(frame: Frame): void {
    socket.cork()
    socket.write(writeHeader(Buffer.allocUnsafe(HEADER_BYTES), 0, frame))
    socket.write(frame.body)
    socket.uncork()
  }

  return (id, method, message) => {
    const frame = { id, method, body: codec.pack(message) }
    if (frame.body.length > JOIN_LIMIT_BYTES) return writeAlone(frame)
    if (frames.push(frame) === 1) process.nextTick(flush)
    bytes += HEADER_BYTES + frame.body.length
  }
}

function receive(socket: Socket, codec: Codec, deliver: Deliver): void {
  // An unfinished message is joined once, when all of it has come.
  let held: Buffer[] = []
  let heldBytes = 0
  let neededBytes = 0

  socket.on('data', (chunk: Buffer) => {
    let data = chunk
    if (heldBytes > 0) {
      held.push(chunk)
      heldBytes += chunk.length
      if (heldBytes < neededBytes) return
      data = Buffer.concat(held, heldBytes)
      held = []
    }
    let at = 0
    for (;;) {
      heldBytes = data.length - at
      neededBytes = HEADER_BYTES + (heldBytes < HEADER_BYTES ? 0 : data.readUInt32LE(at))
      if (heldBytes < neededBytes) break
      const body = codec.unpack(data.subarray(at + HEADER_BYTES, at + neededBytes))
      deliver(data.readUInt32LE(at + ID_AT), data.readUInt8(at + METHOD_AT), body)
      at += neededBytes
    }
    if (heldBytes > 0) held.push(data.subarray(at))
  })
}
