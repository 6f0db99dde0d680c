import type { ByteView } from '../byte-view.js'
import { protocolError } from '../errors.js'
import { Queue } from '../queue.js'
import { GrantTable } from './grant-table.js'
import type { RecordSource } from './record-writer.js'
import { headerBytes, headerOf, maxChunkBytes, maxOpenRequests, RecordType, Refusal, targetBytes } from './records.js'

/** The bytes of a result, or the reason for a refusal. */
type Outcome = Uint8Array | number
/** A read finds its outcome only when its turn comes. */
type Reply = Outcome | (() => Outcome)

const written = new Uint8Array(0)

/** Serves the peer's one-sided operations. A request that waits for its reply costs a few words, never its data. */
export class Responder implements RecordSource {
  readonly grants = new GrantTable()
  private readonly replies = new Queue<Reply>()

  onRequest(type: number, memory: ByteView, start: number, end: number): void {
    if (this.replies.length === maxOpenRequests) {
      throw protocolError(`it has more than ${maxOpenRequests} memory requests open`)
    }
    const rkey = memory.view.getUint32(start, true)
    const addr = memory.view.getBigUint64(start + 4, true)
    const rest = start + targetBytes
    if (type === RecordType.read) this.replies.push(this.read(rkey, addr, memory.view.getUint32(rest, true)))
    else if (type === RecordType.write) this.replies.push(this.write(rkey, addr, memory.bytes.subarray(rest, end)))
    else this.replies.push(this.atomic(type, rkey, addr, memory.view, rest))
  }

  get hasRecords(): boolean {
    return this.replies.length > 0
  }

  writeRecord({ bytes, view }: ByteView, start: number): number {
    const reply = this.replies.shift() as Reply
    const outcome = typeof reply === 'function' ? reply() : reply
    const isRefusal = typeof outcome === 'number'
    const body = isRefusal ? [outcome] : outcome
    view.setUint32(start, headerOf(isRefusal ? RecordType.refusal : RecordType.result, body.length), true)
    bytes.set(body, start + headerBytes)
    return start + headerBytes + body.length
  }

  private read(rkey: number, addr: bigint, bytes: number): Reply {
    if (bytes === 0 || bytes > maxChunkBytes) throw protocolError(`it asked to read ${bytes} bytes at once`)
    return () => this.grants.open(rkey, addr, bytes, 'r')
  }

  private write(rkey: number, addr: bigint, data: Uint8Array): Reply {
    const target = this.grants.open(rkey, addr, data.length, 'w')
    if (typeof target === 'number') return target
    target.set(data)
    return written
  }

  private atomic(type: number, rkey: number, addr: bigint, view: DataView, operandsAt: number): Reply {
    const target = this.grants.open(rkey, addr, 8, 'rw')
    if (typeof target === 'number') return target
    if (addr % 8n !== 0n) return Refusal.misaligned
    // The processor's atomics, because a peer over shared memory may work on the same word meanwhile.
    const word = new BigUint64Array(target.buffer, target.byteOffset, 1)
    const first = view.getBigUint64(operandsAt, true)
    const old =
      type === RecordType.fetchAdd
        ? Atomics.add(word, 0, first)
        : Atomics.compareExchange(word, 0, first, view.getBigUint64(operandsAt + 8, true))
    const result = Buffer.allocUnsafe(8)
    result.writeBigUInt64LE(old)
    return result
  }
}
