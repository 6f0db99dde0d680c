import type { ByteView } from '../byte-view.js'
import { type Code, protocolError, RpcError } from '../errors.js'
import type { LinkStats, RemoteKey } from '../link.js'
import type { Extent } from '../memory/extent.js'
import { Queue } from '../queue.js'
import type { RecordSource } from './record-writer.js'
import { headerBytes, headerOf, maxChunkBytes, maxOpenRequests, RecordType, Refusal, targetBytes } from './records.js'

/** A frame can find this much in the kernel's buffers before it, however many transfers run at once. */
export const maxOpenBytes = 4 * maxChunkBytes

export type Operation = { readonly target: RemoteKey } & (
  | { readonly type: typeof RecordType.read | typeof RecordType.write; readonly extent: Extent }
  | { readonly type: typeof RecordType.fetchAdd | typeof RecordType.compareSwap; readonly operands: readonly bigint[] }
)

interface Request {
  readonly operation: Operation
  resolve(old: bigint | undefined): void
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
  enqueue(operation: Operation): Promise<bigint | undefined> {
    if (this.failure !== undefined) return Promise.reject(this.failure)
    return new Promise((resolve, reject) => this.waiting.push({ operation, resolve, reject }))
  }

  get hasRecords(): boolean {
    return this.waiting.length > 0 && this.open.length < maxOpenRequests && this.openBytes < maxOpenBytes
  }

  writeRecords(memory: ByteView, start: number): number {
    let at = start
    while (this.hasRecords) {
      const request = this.waiting.peek() as Request
      const end = at + headerBytes + bodyBytesOf(request.operation)
      if (end > memory.bytes.length) break
      this.waiting.shift()
      try {
        this.writeRequest(request.operation, memory, at)
      } catch (error) {
        request.reject(error)
        continue
      }
      this.open.push(request)
      this.openBytes += movedBytesOf(request.operation)
      at = end
    }
    return at
  }

  onResult(memory: ByteView, start: number, end: number): void {
    const { operation } = this.oldest()
    const expected = operation.type === RecordType.write ? 0 : movedBytesOf(operation)
    if (end - start !== expected)
      throw protocolError(`it answered with ${end - start} bytes where ${expected} were due`)
    const request = this.closeOldest()
    this.stats.bytesReceived += expected
    try {
      if (operation.type === RecordType.read) memory.bytes.copy(operation.extent.bytes(), 0, start, end)
      request.resolve('operands' in operation ? memory.view.getBigUint64(start, true) : undefined)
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
    this.openBytes -= movedBytesOf(request.operation)
    return request
  }

  private writeRequest(operation: Operation, { view, bytes }: ByteView, at: number): void {
    view.setUint32(at, headerOf(operation.type, bodyBytesOf(operation)), true)
    view.setUint32(at + headerBytes, operation.target.rkey, true)
    view.setBigUint64(at + headerBytes + 4, operation.target.addr, true)
    const rest = at + headerBytes + targetBytes
    if ('operands' in operation) {
      for (const [index, operand] of operation.operands.entries()) view.setBigUint64(rest + 8 * index, operand, true)
    } else if (operation.type === RecordType.read) {
      view.setUint32(rest, operation.extent.byteLength, true)
    } else {
      bytes.set(operation.extent.bytes(), rest)
      this.stats.bytesSent += operation.extent.byteLength
    }
  }
}

function bodyBytesOf(operation: Operation): number {
  if ('operands' in operation) return targetBytes + 8 * operation.operands.length
  return targetBytes + (operation.type === RecordType.read ? 4 : operation.extent.byteLength)
}

function movedBytesOf(operation: Operation): number {
  return 'operands' in operation ? 8 : operation.extent.byteLength
}
