import type { Socket } from 'node:net'
import type { ByteView } from '../byte-view.js'
import { noMemory } from '../byte-view.js'
import type { LinkStats } from '../link.js'
import { equalPieceBytes } from '../pieces.js'
import { headerBytes, headerOf, maxBatchBytes, maxChunkBytes, RecordType } from './records.js'
import { batchBuffers, chunkBuffers, giveBuffer, takeBuffer } from './spare-buffers.js'
import { writeNow } from './write-now.js'

/** A batch is sent without a `flush` once it has this many frames, so that the peer works on them while this end makes more. */
const framesPerBatch = 64

const fragmentHeader = Buffer.alloc(headerBytes)

/** Requests or replies that wait to be sent. Their bytes are copied only when the socket can take them. */
export interface RecordSource {
  readonly hasRecords: boolean
  /** Appends as many whole records as fit, and returns their end. */
  writeRecords(memory: ByteView, start: number): number
}

/**
 * Writes only while the socket has passed all earlier bytes to the kernel, so a peer that stops reading costs three
 * buffers at most, and a frame waits here behind at most one chunk of a transfer.
 */
export class RecordWriter {
  /** The open batch, behind room for its header. */
  memory = noMemory
  private end = headerBytes
  private frames = 0
  private flushWanted = false
  private stalled = false
  private stopped = false
  /** Buffers that the socket still reads. */
  private readonly unsent: ByteView[] = []
  private firstSource = 0

  constructor(
    private readonly socket: Socket,
    private readonly sources: readonly RecordSource[],
    private readonly stats: LinkStats,
    private readonly onWritable: () => void,
  ) {}

  reserve(bytes: number): number {
    if (this.stopped) return -1
    if (this.end + bytes > headerBytes + maxBatchBytes) {
      this.flush()
      if (this.end > headerBytes) return this.stall()
    }
    if (this.memory === noMemory) this.memory = batchBuffers.take()
    return this.end
  }

  commit(end: number): void {
    if (this.stopped) return
    this.end = end
    if (++this.frames === framesPerBatch) this.flush()
  }

  flush(): void {
    if (this.end === headerBytes) return
    if (this.unsent.length === 0) this.sendBatch()
    else this.flushWanted = true
  }

  /** One system call takes the open batch too. Only what the kernel has no room for is copied. */
  sendFragment(slot: number, bytes: Uint8Array): number {
    if (this.stopped) return -1
    if (this.unsent.length > 0) return this.stall()
    const body = bytes.subarray(0, equalPieceBytes(bytes.length, maxChunkBytes))
    fragmentHeader.writeInt32LE(headerOf(RecordType.fragment + slot, body.length))
    const { memory: batch, end } = this
    const parts = [fragmentHeader, body]
    if (end > headerBytes) parts.unshift(this.closeBatch().bytes.subarray(0, end))
    this.stats.sends++
    this.stats.bytesSent += body.length
    let written = writeNow(this.socket, parts)
    for (const part of parts) {
      if (written < part.length) this.sendCopy(part.subarray(Math.max(written, 0)))
      written -= part.length
    }
    if (end > headerBytes) giveBuffer(batch)
    return body.length
  }

  /** Sends what the sources have, for as long as the socket takes it at once. */
  pump(): void {
    while (this.unsent.length === 0 && this.sendFromSources());
  }

  /** Nothing is written afterwards. */
  stop(deliverBatch: boolean): void {
    if (deliverBatch && this.end > headerBytes) this.sendBatch()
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

  private sendCopy(bytes: Uint8Array): void {
    const memory = takeBuffer(bytes.length)
    memory.bytes.set(bytes)
    this.send(memory, bytes.length)
  }

  private sendBatch(): void {
    const { end } = this
    this.send(this.closeBatch(), end)
  }

  private closeBatch(): ByteView {
    const { memory, end } = this
    memory.view.setUint32(0, headerOf(RecordType.batch, end - headerBytes), true)
    this.stats.bytesSent += end - headerBytes
    this.memory = noMemory
    this.end = headerBytes
    this.frames = 0
    this.flushWanted = false
    return memory
  }

  private sendFromSources(): boolean {
    const { sources } = this
    if (this.stopped || !sources.some(hasRecords)) return false
    const memory = chunkBuffers.take()
    let end = 0
    // They take turns to go first, as the first may fill the buffer.
    this.firstSource = (this.firstSource + 1) % sources.length
    for (let index = 0; index < sources.length; index++) {
      end = (sources[(this.firstSource + index) % sources.length] as RecordSource).writeRecords(memory, end)
    }
    if (end > 0) this.send(memory, end)
    else giveBuffer(memory)
    return true
  }

  private send(memory: ByteView, end: number): void {
    this.stats.sends++
    this.socket.write(memory.bytes.subarray(0, end), this.afterWrite)
    if (this.socket.writableLength === 0) giveBuffer(memory)
    else this.unsent.push(memory)
  }

  private readonly afterWrite = (error?: Error | null): void => {
    if (this.unsent.length === 0 || error || this.socket.writableLength > 0) return
    for (const memory of this.unsent) giveBuffer(memory)
    this.unsent.length = 0
    // One of each, whatever the socket says, so that neither frames nor transfers can starve the other.
    if (this.flushWanted) this.sendBatch()
    if (this.sendFromSources()) this.pump()
    if (!this.stalled) return
    this.stalled = false
    this.onWritable()
  }
}

const hasRecords = (source: RecordSource): boolean => source.hasRecords
