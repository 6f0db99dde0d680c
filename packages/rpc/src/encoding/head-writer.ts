import { ByteView, formatBytes, returnScratch, takeScratch, totalBytes } from '@rdma-rpc/core'
import { copyRange, rangeOf } from './binary.js'
import type { Attachment, MessageSink } from './encoding.js'
import { maxObjects, maxValues } from './limits.js'
import { overLimit, unsendable, withPath } from './path-fault.js'

/** A writer keeps this much, and takes more from the scratch allocator for the length of one message. */
const ownBytes = 16 * 1024
/** No endpoint takes a longer message. */
const maxHeadBytes = 2 ** 31 - 1
const maxGuessedBytes = 8 * 1024 * 1024
const noAttachments: readonly Attachment[] = []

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
  sink = undefined as unknown as MessageSink
  private attachments: Attachment[] | undefined = undefined
  private attachedBytes = 0
  private values = 1
  private objects = 0
  /** A message that outgrows the writer's own buffer is mostly as long as the last one that did. */
  private lastGrownBytes = 0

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

  /** Counts one object with that many values in it, as the receiver will. */
  count(values: number): void {
    this.values += values
    if (++this.objects > maxObjects || this.values > maxValues) throw tooManyValues()
  }

  /** Returns the attachment's index. */
  attach(attachment: Attachment): number {
    this.attachments ??= []
    this.attachedBytes += attachment.byteLength
    return this.attachments.push(attachment) - 1
  }

  send(write: Write, value: unknown, sink: MessageSink): void {
    this.isInUse = true
    this.sink = sink
    write(this, value)
    const length = this.at
    if (this.attachments !== undefined || length > ownBytes) {
      this.handOver(sink)
      return
    }
    const at = sink.reserve(length)
    copyRange(this.memory, 0, length, sink.memory, at)
    sink.commit(at + length)
  }

  reset(): void {
    if (this.capacity !== ownBytes) this.shrink()
    this.at = 0
    this.sink = undefined as unknown as MessageSink
    this.attachments = undefined
    this.attachedBytes = 0
    this.values = 1
    this.objects = 0
    this.isInUse = false
  }

  private handOver(sink: MessageSink): void {
    const attachments = this.attachments ?? noAttachments
    // Only a getter can have done this.
    if (totalBytes(attachments) !== this.attachedBytes) {
      throw unsendable('a buffer in it was detached or shrunk while it was being read.')
    }
    sink.write(rangeOf(this.memory, 0, this.at), attachments)
  }

  private grow(needed: number): void {
    const { maxBytes } = this.sink
    // A message that is only somewhat too long is finished, so that the sink's error can tell its size.
    if (needed > maxHeadBytes || this.at > 2 * maxBytes + ownBytes) {
      const limit = formatBytes(Math.min(maxBytes, maxHeadBytes))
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

/** A call's prefix is written while its payload's writer is still in use, so the thread keeps two. */
const first = new HeadWriter()
const second = new HeadWriter()

export function writeMessage(write: Write, value: unknown, sink: MessageSink): void {
  const writer = !first.isInUse ? first : !second.isInUse ? second : new HeadWriter()
  try {
    writer.send(write, value, sink)
  } catch (thrown) {
    throw withPath(thrown)
  } finally {
    writer.reset()
  }
}
