import type { ByteView } from '../byte-view.js'
import { type Code, protocolError, RpcError } from '../errors.js'
import type { LinkStats, RemoteKey } from '../link.js'
import type { Extent } from '../memory/extent.js'
import { Queue } from '../queue.js'
import type { RecordSource } from './record-writer.js'
import { headerBytes, headerOf, maxChunkBytes, maxOpenRequests, RecordType, Refusal, targetBytes } from './records.js'

/** A frame can find this much in the kernel's buffers before it, however many transfers run at once. */
export const maxOpenBytes = 4 * maxChunkBytes

const noOperands: readonly bigint[] = []

interface Request {
  readonly type: number
  readonly target: RemoteKey
  /** The local memory of a read or a write. An atomic has operands instead. */
  readonly extent: Extent | undefined
  readonly operands: readonly bigint[]
  resolve(old: unknown): void
  reject(error: unknown): void
}

const refusals: Readonly<Record<number, readonly [Code, string]>> = {
  [Refusal.unknownKey]: [
    'PERMISSION_DENIED',
    'its grant was revoked, or is not for this connection. Ask for a new one',
  ],
  [Refusal.outOfBounds]: ['OUT_OF_RANGE', 'the range is outside its grant. Stay within the region'],
  [Refusal.noRight]: ['PERMISSION_DENIED', "its grant does not allow that. Ask for 'rw' access"],
  [Refusal.misaligned]: ['INVALID_ARGUMENT', 'an atomic needs an address that is a multiple of 8'],
  [Refusal.memoryGone]: ['FAILED_PRECONDITION', "its program transferred the block's ArrayBuffer away"],
}

/** The one-sided operations that this end starts. Replies come in the order of the requests. */
export class Requester implements RecordSource {
  private readonly waiting = new Queue<Request>()
  private readonly open = new Queue<Request>()
  private openBytes = 0
  private failure: RpcError | undefined = undefined

  constructor(private readonly stats: LinkStats) {}

  /** Resolves to the old value for an atomic. */
  enqueue<Old>(type: number, target: RemoteKey, extent: Extent | undefined, operands = noOperands): Promise<Old> {
    if (this.failure !== undefined) return Promise.reject(this.failure)
    return new Promise((resolve, reject) => this.waiting.push({ type, target, extent, operands, resolve, reject }))
  }

  get hasRecords(): boolean {
    return this.waiting.length > 0 && this.open.length < maxOpenRequests && this.openBytes < maxOpenBytes
  }

  writeRecord(memory: ByteView, start: number): number {
    const request = this.waiting.shift() as Request
    try {
      const end = this.encode(request, memory, start)
      this.open.push(request)
      this.openBytes += movedBytesOf(request)
      return end
    } catch (error) {
      request.reject(error)
      return start
    }
  }

  onResult(memory: ByteView, start: number, end: number): void {
    const request = this.oldest()
    const dueBytes = request.type === RecordType.write ? 0 : movedBytesOf(request)
    if (end - start !== dueBytes)
      throw protocolError(`it answered with ${end - start} bytes where ${dueBytes} were due`)
    const { type, extent } = this.closeOldest()
    this.stats.bytesReceived += dueBytes
    try {
      if (extent !== undefined && type === RecordType.read) memory.bytes.copy(extent.bytes(), 0, start, end)
      request.resolve(extent === undefined ? memory.view.getBigUint64(start, true) : undefined)
    } catch (error) {
      request.reject(error)
    }
  }

  onRefusal(reason: number): void {
    const [code, why] = refusals[reason] ?? ['UNKNOWN', `it gave the unknown reason ${reason}`]
    this.closeOldest().reject(new RpcError(code, `The peer refused access to its memory: ${why}.`))
  }

  /** Safe at once: the socket only ever has copies of an extent's bytes. */
  fail(error: RpcError): void {
    this.failure = error
    for (const request of [...this.open.takeAll(), ...this.waiting.takeAll()]) request.reject(error)
  }

  private oldest(): Request {
    const request = this.open.peek()
    if (request === undefined) throw protocolError('it answered a request that was never sent')
    return request
  }

  private closeOldest(): Request {
    const request = this.oldest()
    this.open.shift()
    this.openBytes -= movedBytesOf(request)
    return request
  }

  /** Returns the record's end. Throws if the program has taken the memory of a write away. */
  private encode({ type, target, extent, operands }: Request, { view, bytes }: ByteView, start: number): number {
    let end = start + headerBytes + targetBytes
    if (extent === undefined) {
      for (const operand of operands) end = bytes.writeBigUInt64LE(operand, end)
    } else if (type === RecordType.read) {
      end = bytes.writeUInt32LE(extent.byteLength, end)
    } else {
      bytes.set(extent.bytes(), end)
      end += extent.byteLength
      this.stats.bytesSent += extent.byteLength
    }
    view.setUint32(start, headerOf(type, end - start - headerBytes), true)
    view.setUint32(start + headerBytes, target.rkey, true)
    view.setBigUint64(start + headerBytes + 4, target.addr, true)
    return end
  }
}

function movedBytesOf({ extent }: Request): number {
  return extent?.byteLength ?? 8
}
