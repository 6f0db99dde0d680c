import { ByteView, formatBytes, returnScratch, takeScratch } from '@rdma-rpc/core'
import { copyRange, rangeOf } from './binary.js'
import { type Attachment, type Destination, destinationOf, type TravelsByReference } from './context.js'
import { maxObjects, maxValues } from './limits.js'
import { overLimit, withPath } from './path-fault.js'

/** A writer keeps this much, and takes more from the scratch allocator for the length of one message. */
const ownBytes = 16 * 1024
/** No endpoint takes a longer message. */
const maxHeadBytes = 2 ** 31 - 1
const maxGuessedBytes = 8 * 1024 * 1024
const nowhere = destinationOf(0)

export type Write = (writer: HeadWriter, value: unknown) => void

/** Builds one message in a buffer of its own: getters run meanwhile, and may send messages themselves. */
export class HeadWriter {
  private readonly own = new ByteView(Buffer.allocUnsafeSlow(ownBytes))
  /** These three change whenever room is made. */
  memory = this.own
  view = this.own.view
  capacity = ownBytes
  at = 0
  isInUse = false
  destination = nowhere
  attachments: Attachment[] | undefined = undefined
  /** Without the spans. */
  attachedBytes = 0
  /** In the order in which the head refers to them. */
  regions: TravelsByReference[] | undefined = undefined
  /** Where the latest payload begins. */
  private start = 0
  private values = 1
  private objects = 0
  /** A message that outgrows the writer's own buffer is mostly as long as the last one that did. */
  private lastGrownBytes = 0

  /** What `maxMessageBytes` bounds. */
  get payloadBytes(): number {
    return this.at - this.start + this.attachedBytes
  }

  /** Writes a payload behind what is there. Throws an RpcError that gives the path of what cannot travel. */
  add(write: Write, value: unknown, destination: Destination): void {
    this.destination = destination
    this.start = this.at
    this.values = 1
    this.objects = 0
    try {
      write(this, value)
    } catch (thrown) {
      throw withPath(thrown)
    }
  }

  /** Makes room for `bytes` without advancing, and returns their offset. */
  room(bytes: number): number {
    const { at } = this
    if (at + bytes > this.capacity) this.grow(at + bytes)
    return at
  }

  /** Steps over `bytes`, and returns their offset. */
  advance(bytes: number): number {
    const { at } = this
    if (at + bytes > this.capacity) this.grow(at + bytes)
    this.at = at + bytes
    return at
  }

  byte(byte: number): void {
    const at = this.advance(1)
    this.view.setUint8(at, byte)
  }

  append(bytes: Uint8Array): void {
    const at = this.advance(bytes.length)
    this.memory.bytes.set(bytes, at)
  }

  /** Counts one object with that many values in it, as the receiver will. */
  count(values: number): void {
    this.values += values
    if (++this.objects > maxObjects || this.values > maxValues) throw tooManyValues()
  }

  /** Returns the attachment's index. */
  attach(attachment: Attachment): number {
    this.attachments ??= []
    if (ArrayBuffer.isView(attachment)) this.attachedBytes += attachment.length
    return this.attachments.push(attachment) - 1
  }

  /** Gives up what has been written, in scratch memory that the caller returns. */
  takeMemory(): ByteView {
    const { memory, at } = this
    // A buffer that is mostly empty must not wait with its message, which counts only by its length.
    if (memory !== this.own && 2 * at > this.capacity) {
      this.memory = this.own
      return memory
    }
    const copy = takeScratch(at)
    copyRange(memory, 0, at, copy, 0)
    return copy
  }

  /** Frees the writer for the next message. */
  close(): void {
    if (this.capacity !== ownBytes) this.shrink()
    this.at = this.attachedBytes = 0
    this.destination = nowhere
    this.attachments = this.regions = undefined
    this.isInUse = false
  }

  private grow(needed: number): void {
    const { maxMessageBytes } = this.destination
    // A message that is only somewhat too long is finished, so that its sender's error can tell its size.
    if (needed > maxHeadBytes || this.at - this.start > 2 * maxMessageBytes + ownBytes) {
      const limit = formatBytes(Math.min(maxMessageBytes, maxHeadBytes))
      const why = `the message is over the limit of ${limit}. Raise maxMessageBytes on both ends, or send it as a stream.`
      throw overLimit(why, 'RESOURCE_EXHAUSTED')
    }
    const expected = Math.max(needed, this.lastGrownBytes) + ownBytes
    const grown = takeScratch(Math.min(Math.max(expected, 2 * this.capacity), maxHeadBytes))
    grown.bytes.set(rangeOf(this.memory, 0, this.at))
    this.moveTo(grown)
  }

  private shrink(): void {
    this.lastGrownBytes = Math.min(this.at, maxGuessedBytes)
    this.moveTo(this.own)
  }

  private moveTo(memory: ByteView): void {
    if (this.memory !== this.own) returnScratch(this.memory)
    this.memory = memory
    this.view = memory.view
    this.capacity = memory.bytes.length
  }
}

function tooManyValues(): unknown {
  const why = `a message holds at most ${maxValues} values, and ${maxObjects} objects among them.`
  return overLimit(`${why} Use typed arrays, or a stream.`, 'INVALID_ARGUMENT')
}

/** A user's codec may itself encode a value while its message's writer is in use, so the thread keeps two. */
const first = new HeadWriter()
const second = new HeadWriter()

/** The caller must `close` it. */
export function openWriter(): HeadWriter {
  const writer = !first.isInUse ? first : !second.isInUse ? second : new HeadWriter()
  writer.isInUse = true
  return writer
}

/** `take` gets what it needs of the written message, before the writer is reused. */
export function writeMessage<Result>(
  write: Write,
  value: unknown,
  destination: Destination,
  take: (writer: HeadWriter) => Result,
): Result {
  const writer = openWriter()
  try {
    writer.add(write, value, destination)
    return take(writer)
  } finally {
    writer.close()
  }
}
