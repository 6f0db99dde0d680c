import {
  type Frame,
  FrameType,
  firstOptionalFrameType,
  formatBytes,
  protocolError,
  Queue,
  RpcError,
} from '@rdma-rpc/core'
import { maxFieldsBytes } from '../wire/fields.js'
import type { FrameHandler, Inbox } from '../wire/inbox.js'
import type { ConnectionSettings } from './settings.js'

export interface HandshakeHost extends FrameHandler {
  readonly settings: ConnectionSettings
  readonly inbox: Inbox
  readonly closedBy: RpcError | undefined
  onFault(thrown: unknown): void
}

/** Room in a hello beside the credentials. */
const helloOverheadBytes = 4096
/** Roughly the heap that a kept frame takes beside its body. */
const frameOverheadBytes = 256

const needNoOrder = new Set<number>([FrameType.grant, FrameType.revoke, FrameType.revoked, FrameType.ping])

/** Takes a connection's frames until it opens: the handshake awaits its own, and the rest are kept for the host. */
export class HandshakeInbox implements FrameHandler {
  /** What may be kept at once. Little, until calls may come. */
  maxBytes: number
  private isTrusted = false
  private keptBytes = 0
  private readonly frames = new Queue<Frame>()
  private wake: (() => void) | undefined = undefined
  private interrupt: ((error: RpcError) => void) | undefined = undefined

  constructor(private readonly host: HandshakeHost) {
    this.maxBytes = host.settings.maxMetadataBytes + helloOverheadBytes
  }

  /** The peer may grant memory now. */
  trust(): void {
    this.isTrusted = true
  }

  /** The peer may send calls of any size now, as this end has only its last frame of the handshake to wait for. */
  expectCalls(): void {
    const { inbox, settings } = this.host
    inbox.maxBytes = settings.maxMessageBytes + maxFieldsBytes
    this.maxBytes = inbox.maxBytes + settings.maxBufferedBytes
  }

  onFrame(frame: Frame): void {
    const { type } = frame
    if (type === FrameType.goodbye || type >= firstOptionalFrameType || (this.isTrusted && needNoOrder.has(type))) {
      this.host.onFrame(frame)
      return
    }
    this.keptBytes += frame.byteLength + frameOverheadBytes
    if (this.keptBytes > this.maxBytes) throw (type === FrameType.hello && this.overLimit()) || tooMuch()
    this.frames.push(frame.copy())
    this.wake?.()
  }

  onRefused(frame: Frame): void {
    if (!this.isTrusted && frame.type !== FrameType.hello) throw tooMuch()
    this.host.onRefused(frame)
  }

  /** A client sends its credentials before it has learnt the server's limit. */
  overLimit(): RpcError | undefined {
    if (this.isTrusted) return undefined
    const limit = formatBytes(this.host.settings.maxMetadataBytes)
    return new RpcError('RESOURCE_EXHAUSTED', `The credentials are over the limit of ${limit} (maxMetadataBytes).`)
  }

  /** The next frame, which must be of one of these types. */
  async take(...types: number[]): Promise<Frame> {
    if (this.frames.length === 0) {
      await this.unlessClosed(
        new Promise<void>((resolve) => {
          this.wake = resolve
        }),
      )
      this.wake = undefined
    }
    const frame = this.frames.shift() as Frame
    this.keptBytes -= frame.length + frameOverheadBytes
    if (!types.includes(frame.type)) throw protocolError(`a frame of type ${frame.type} does not fit the handshake`)
    return frame
  }

  /** Awaits one step of the handshake, but no longer than the connection lasts. */
  unlessClosed<T>(step: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      step.then(resolve, reject)
      this.interrupt = reject
      if (this.host.closedBy !== undefined) reject(this.host.closedBy)
    })
  }

  /** Hands the session what has been kept, and all that follows. */
  forward(): void {
    const { host, frames } = this
    host.inbox.handler = host
    this.interrupt = undefined
    try {
      while (frames.length > 0 && host.closedBy === undefined) host.onFrame(frames.shift() as Frame)
    } catch (thrown) {
      host.onFault(thrown)
    }
  }

  close(error: RpcError): void {
    // A frame that came before the end, such as an offer, can still be taken.
    if (this.wake === undefined || this.frames.length === 0) this.interrupt?.(error)
  }
}

function tooMuch(): RpcError {
  return protocolError('it sent too much before the handshake was over')
}
