import { type OnReadOpts, Socket, type SocketConstructorOpts } from 'node:net'
import { ByteView } from '../byte-view.js'

export interface InletListener {
  /** The memory is valid only during the call. */
  onBytes(memory: ByteView, start: number, end: number): void
  /** After the last bytes, once. Without an error the peer closed in order. */
  onEnd(error: Error | undefined): void
}

/** Every plain socket of a thread reads into this: each read is dealt with before the next begins. */
let readMemory: ByteView | undefined
/** More than transfers keep under way: after a read that fills it, libuv reads up to 31 more times before any timer. */
const readBytes = 3 * 1024 * 1024

/** The incoming side of a socket. It passes from the set-up to the link without losing what arrives in between. */
export class Inlet {
  readonly socket: Socket
  private listener: InletListener | undefined
  private kept: Buffer[] = []
  private ended: { error: Error | undefined } | undefined

  /** `open` may give `onread` to the socket, which spares every read an allocation and the stream's machinery. */
  constructor(open: (onread: OnReadOpts) => Socket) {
    readMemory ??= new ByteView(Buffer.allocUnsafeSlow(readBytes))
    const memory = readMemory
    const callback = (count: number): boolean => {
      this.receive(memory, 0, count)
      return true
    }
    this.socket = open({ buffer: memory.bytes, callback })
      .on('data', (chunk: Buffer) => this.receive(new ByteView(chunk), 0, chunk.length))
      .on('end', () => this.end(undefined))
      .on('error', (error) => this.end(error))
      .on('close', () => this.end(undefined))
  }

  /** Reports what was kept, from within this call, and then whatever arrives. */
  attach(listener: InletListener): void {
    const { kept, ended } = this
    this.listener = listener
    this.kept = []
    this.socket.resume()
    for (const chunk of kept) this.receive(new ByteView(chunk), 0, chunk.length)
    if (ended !== undefined) this.listener?.onEnd(ended.error)
  }

  /** Keeps `unread` and later bytes for the next listener. */
  detach(unread: Uint8Array): void {
    this.listener = undefined
    if (unread.length > 0) this.keep(unread)
  }

  private receive(memory: ByteView, start: number, end: number): void {
    if (this.listener !== undefined) this.listener.onBytes(memory, start, end)
    else this.keep(memory.bytes.subarray(start, end))
  }

  private keep(bytes: Uint8Array): void {
    this.kept.push(Buffer.from(bytes))
    this.socket.pause()
  }

  private end(error: Error | undefined): void {
    if (this.ended !== undefined) return
    this.ended = { error }
    this.listener?.onEnd(error)
  }
}

/**
 * A server cannot give `onread` to the sockets that it accepts, so this moves the handle of one that has not begun to
 * read into a socket that has it. That relies on internals of Node; where they differ, the socket is used as it is.
 */
export function withOnread(accepted: Socket, onread: OnReadOpts): Socket {
  const internals = accepted as Socket & { _handle?: { useUserBuffer?: unknown } | null }
  const handle = internals._handle
  if (typeof handle?.useUserBuffer !== 'function' || process.versions.bun || process.versions.deno) return accepted
  internals._handle = null
  accepted.destroy()
  return new Socket({ handle, onread } as SocketConstructorOpts)
}
