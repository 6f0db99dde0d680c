import { ByteView, noMemory } from './byte-view.js'
import type { MessageBlocks } from './memory/message-blocks.js'

/** Little-endian: u32 length of the body, u8 type, u8 flags, u16 method id, u32 call id. */
export const frameHeaderBytes = 12

/** docs/protocol/frames.md says what each one carries. */
export const FrameType = {
  call: 1,
  reply: 2,
  error: 3,
  cancel: 4,
  metadata: 5,
  accept: 6,
  item: 7,
  end: 8,
  stop: 9,
  oneway: 10,

  credit: 16,
  bind: 17,
  grant: 18,
  revoke: 19,
  revoked: 20,
  spans: 21,
  taken: 22,
  declined: 23,
  withdraw: 24,
  described: 25,

  hello: 32,
  welcome: 33,
  ready: 34,
  probe: 35,
  offer: 36,
  ping: 37,
  pong: 38,
  health: 39,
  drain: 40,
  drained: 41,
  goodbye: 42,

  begin: 64,
  segment: 65,
  abort: 66,

  // The links that have bounce buffers take these frames out of their batches.
  lend: 67,
  bounced: 68,
  freed: 69,
  recall: 70,
  returned: 71,
} as const

/** A receiver skips the types from here on that it does not know, so that later versions can add some. */
export const firstOptionalFrameType = 128

export const FrameFlag = {
  /** On a call or one-way message: options precede the input. */
  options: 1,
  /** On an error: no handler saw the call. */
  neverRan: 1,
  /** On a cancel: the caller's deadline passed. */
  deadline: 1,
  /** On a frame with a payload: it has the spans that were last taken for its call. */
  spans: 2,
  /** On a segment: its sender would use a bounce buffer. */
  wantsBounceBuffer: 1,
} as const

export function writeFrameHeader(
  view: DataView,
  at: number,
  length: number,
  type: number,
  flags: number,
  methodId: number,
  callId: number,
): void {
  view.setUint32(at, length, true)
  view.setInt32(at + 4, type | (flags << 8) | (methodId << 16), true)
  view.setInt32(at + 8, callId, true)
}

/** A received frame. One object is reused for all frames of a connection, so `copy` a frame to keep it. */
export class Frame {
  type = 0
  flags = 0
  methodId = 0
  callId = 0
  memory = noMemory
  start = 0
  end = 0
  /** Of a segmented message, by index. A span's place is empty, as its block is in `blocks`. */
  attachments: (ArrayBuffer | undefined)[] | undefined = undefined
  attachedBytes = 0
  blocks: MessageBlocks | undefined = undefined

  get length(): number {
    return this.end - this.start
  }

  /** The body and its attachments, without spans. */
  get byteLength(): number {
    return this.end - this.start + this.attachedBytes
  }

  /** Reads each field once, as a peer can change shared memory meanwhile. The caller checks `end`. */
  readHeader(memory: ByteView, at: number): void {
    const { view } = memory
    const word = view.getInt32(at + 4, true)
    this.type = word & 0xff
    this.flags = (word >>> 8) & 0xff
    this.methodId = word >>> 16
    this.callId = view.getInt32(at + 8, true)
    this.memory = memory
    this.start = at + frameHeaderBytes
    this.end = at + frameHeaderBytes + view.getUint32(at, true)
  }

  copy(): Frame {
    const copy = Object.assign(new Frame(), this)
    copy.memory = new ByteView(Buffer.allocUnsafeSlow(this.length))
    copy.start = 0
    copy.end = this.memory.bytes.copy(copy.memory.bytes, 0, this.start, this.end)
    return copy
  }
}
