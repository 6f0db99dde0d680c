import type { Socket } from 'node:net'
import { type ByteView, noMemory, totalBytes } from '../byte-view.js'
import type { LinkStats } from '../link.js'
import { joinInScratch, returnScratch, takeScratch } from '../scratch.js'
import { equalSegmentBytes } from '../segments.js'
import { headerBytes, headerOf, maxBatchBytes, maxChunkBytes, maxRecordBytes, RecordType } from './records.js'
import { writeNow } from './write-now.js'

/** A batch is sent without a `flush` once it has this many frames, so that the peer works on them while this end makes more. */
const framesPerBatch = 64

const maxSegmentBytes = 2 * maxChunkBytes
const segmentHeader = Buffer.alloc(headerBytes)

/** Requests or replies that wait to be sent. Their bytes are copied only when the socket can take them. */
export interface RecordSource {
  readonly hasRecords: boolean
  /** Appends the next record, for which there is room, and returns its end. */
  writeRecord(memory: ByteView, start: number): number
}

/**
 * Writes only while the socket has passed all earlier bytes to the kernel, so a peer that stops reading costs four
 * buffers at most, and a frame waits here behind less than two chunks of transfers.
 */
export class RecordWriter {
  /** The open batch, behind room for its header. */
  memory = noMemory
  private end = headerBytes
  private frames = 0
  private stalled = false
  /** Lets one segment queue behind unsent bytes, since a long transfer never leaves the socket empty. */
  private isSegmentsTurn = false
  private stopped = false
  /** Buffers that the socket still reads. */
  private readonly unsent: ByteView[] = []

  constructor(
    private readonly socket: Socket,
    private readonly sources: RecordSource[],
    private readonly stats: LinkStats,
    private readonly onWritable: () => void,
  ) {}

  reserve(bytes: number): number {
    if (this.stopped) return -1
    if (this.end + bytes > headerBytes + maxBatchBytes) {
      this.flush()
      if (this.end > headerBytes) return this.stall()
    }
    if (this.memory === noMemory) this.memory = takeScratch(headerBytes + maxBatchBytes)
    return this.end
  }

  commit(end: number): void {
    if (this.stopped) return
    this.end = end
    if (++this.frames === framesPerBatch) this.flush()
  }

  /** While the socket is full, the batch stays open until `afterWrite`. */
  flush(): void {
    if (this.unsent.length === 0) this.sendBatch()
  }

  /** One system call takes the open batch too. Only what the kernel has no room for is copied. */
  sendSegment(slot: number, bytes: Uint8Array): number {
    if (this.stopped) return 0
    if (this.unsent.length > 0 && !this.isSegmentsTurn) {
      this.stall()
      return 0
    }
    this.isSegmentsTurn = false
    const body = bytes.subarray(0, equalSegmentBytes(bytes.length, maxSegmentBytes))
    segmentHeader.writeInt32LE(headerOf(RecordType.segment + slot, body.length))
    const { memory: batch, end } = this
    const parts = [segmentHeader, body]
    if (end > headerBytes) parts.unshift(this.closeBatch().bytes.subarray(0, end))
    this.stats.bytesSent += body.length
    const writtenBytes = writeNow(this.socket, parts)
    if (writtenBytes > 0) this.stats.sends++
    const unwritten = withoutFirstBytes(parts, writtenBytes)
    if (unwritten.length > 0) this.send(joinInScratch(unwritten), totalBytes(unwritten))
    if (end > headerBytes) returnScratch(batch)
    return body.length
  }

  /** Sends what the sources have, for as long as the socket takes it at once. */
  pump(): void {
    while (this.unsent.length === 0 && this.sendFromSources());
  }

  /** Nothing is written afterwards. */
  stop(deliverBatch: boolean): void {
    if (deliverBatch) this.sendBatch()
    this.stopped = true
    this.memory = noMemory
    this.end = headerBytes
    this.unsent.length = 0
  }

  private stall(): number {
    this.flush()
    this.stalled = true
    this.stats.creditStalls++
    return -1
  }

  private sendBatch(): void {
    const { end } = this
    if (end > headerBytes) this.send(this.closeBatch(), end)
  }

  private closeBatch(): ByteView {
    const { memory, end } = this
    memory.view.setUint32(0, headerOf(RecordType.batch, end - headerBytes), true)
    this.stats.bytesSent += end - headerBytes
    this.memory = noMemory
    this.end = headerBytes
    this.frames = 0
    return memory
  }

  private sendFromSources(): boolean {
    if (this.stopped || !this.sources.some(hasRecords)) return false
    const memory = takeScratch(maxChunkBytes + maxRecordBytes)
    let end = 0
    // The sources take turns to go first, as the first may fill the buffer.
    for (const source of this.sources.reverse()) {
      while (end < maxChunkBytes && source.hasRecords) end = source.writeRecord(memory, end)
    }
    if (end > 0) this.send(memory, end)
    else returnScratch(memory)
    return true
  }

  private send(memory: ByteView, end: number): void {
    this.stats.sends++
    this.socket.write(memory.bytes.subarray(0, end), this.afterWrite)
    if (this.socket.writableLength === 0) returnScratch(memory)
    else this.unsent.push(memory)
  }

  private readonly afterWrite = (error?: Error | null): void => {
    if (this.unsent.length === 0 || error || this.socket.writableLength > 0) return
    for (const memory of this.unsent) returnScratch(memory)
    this.unsent.length = 0
    // Each kind gets one write even if the socket is full, so that frames, transfers and segments cannot starve one another.
    this.sendBatch()
    if (this.sendFromSources()) this.pump()
    if (!this.stalled) return
    this.stalled = false
    this.isSegmentsTurn = true
    this.onWritable()
  }
}

const hasRecords = (source: RecordSource): boolean => source.hasRecords

function withoutFirstBytes(parts: readonly Uint8Array[], bytes: number): Uint8Array[] {
  const rest: Uint8Array[] = []
  let skipped = bytes
  for (const part of parts) {
    if (skipped < part.length) rest.push(part.subarray(Math.max(skipped, 0)))
    skipped -= part.length
  }
  return rest
}
