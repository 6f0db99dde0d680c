import { type OnReadOpts, Socket, type SocketConstructorOpts } from 'node:net'
import { ByteView } from '../byte-view.js'

export interface SocketListener {
  /** The memory is valid only during the call. */
  onBytes(memory: ByteView, start: number, end: number): void
  /** Asked after each read: the memory for the next, or how much of the shared memory it may fill. Default: all of it. */
  nextRead?(): Uint8Array | number | undefined
  /** After the last bytes, once. Without an error the peer closed in order. */
  onEnd(error: Error | undefined): void
}

/** Every plain socket of a thread reads into this: each read is dealt with before the next begins. */
let readMemory: ByteView | undefined
/** Transfers never fill this buffer. After a read that does, libuv reads up to 31 more times before any timer runs. */
const readBytes = 3 * 1024 * 1024

/** Reads a socket for one listener at a time. While there is no listener, it keeps what arrives and pauses the socket. */
export class SocketReader {
  readonly socket: Socket
  /** Whether the bytes being reported are known to be the last of this turn: libuv reads on only after a full read. */
  isLastOfTurn = false
  private listener: SocketListener | undefined = undefined
  private readonly kept: Uint8Array[] = []
  private ended: { error: Error | undefined } | undefined = undefined

  /** `open` may give `onread` to the socket, which spares every read an allocation and the stream's machinery. */
  constructor(open: (onread: OnReadOpts) => Socket) {
    readMemory ??= new ByteView(Buffer.allocUnsafeSlow(readBytes))
    const memory = readMemory
    let hasRead = false
    const callback = (count: number, buffer: Uint8Array): boolean => {
      hasRead = true
      this.isLastOfTurn = count < buffer.length
      this.receive(buffer === memory.bytes ? memory : new ByteView(buffer), count)
      this.isLastOfTurn = false
      return true
    }
    let current: Uint8Array = memory.bytes
    // Node.js calls this when it sets a handle up, and after each read. After a read, undefined keeps the same buffer cheaply.
    const nextBuffer = (): Uint8Array | undefined => {
      const wanted = (hasRead ? this.listener?.nextRead?.() : undefined) ?? memory.bytes
      const isUnchanged = hasRead && wanted === current
      current = typeof wanted === 'number' ? memory.bytes.subarray(0, wanted) : wanted
      return isUnchanged ? undefined : current
    }
    const buffer = process.versions.bun || process.versions.deno ? memory.bytes : (nextBuffer as () => Uint8Array)
    this.socket = open({ buffer, callback })
      .on('data', (chunk: Buffer) => this.receive(new ByteView(chunk), chunk.length))
      .on('end', () => this.end(undefined))
      .on('error', (error) => this.end(error))
      .on('close', () => this.end(undefined))
  }

  /** Reports what was kept, from within this call, and then whatever arrives. */
  attach(listener: SocketListener): void {
    this.listener = listener
    while (this.listener !== undefined) {
      const chunk = this.kept.shift()
      if (chunk === undefined) break
      this.listener.onBytes(new ByteView(chunk), 0, chunk.length)
    }
    if (this.listener === undefined) return
    this.socket.resume()
    if (this.ended !== undefined) this.listener.onEnd(this.ended.error)
  }

  /** From within `onBytes`. Keeps `unread` and later bytes for the next listener. */
  detach(unread: Uint8Array): void {
    this.listener = undefined
    if (unread.length === 0) return
    this.kept.unshift(copyIfShared(unread))
    this.socket.pause()
  }

  private receive(memory: ByteView, end: number): void {
    if (this.listener !== undefined) {
      this.listener.onBytes(memory, 0, end)
    } else {
      this.kept.push(copyIfShared(memory.bytes.subarray(0, end)))
      this.socket.pause()
    }
  }

  private end(error: Error | undefined): void {
    if (this.ended !== undefined) return
    this.ended = { error }
    this.listener?.onEnd(error)
  }
}

/** Copies only what the next read would overwrite. */
function copyIfShared(bytes: Uint8Array): Uint8Array {
  return bytes.buffer === readMemory?.bytes.buffer ? Buffer.from(bytes) : bytes
}

/**
 * A server cannot give `onread` to the sockets that it accepts, so this moves the handle of one that has not begun to
 * read into a socket that has it. That relies on internals of Node; where they differ, the socket is used as it is.
 * The public way, 'data' events, makes a round trip a fifth longer and halves the rate of one-sided writes.
 */
export function withOnread(accepted: Socket, onread: OnReadOpts): Socket {
  const internals = accepted as Socket & { _handle?: { useUserBuffer?: unknown } | null }
  const handle = internals._handle
  if (typeof handle?.useUserBuffer !== 'function' || process.versions.bun || process.versions.deno) return accepted
  internals._handle = null
  accepted.destroy()
  return new Socket({ handle, onread } as SocketConstructorOpts)
}
