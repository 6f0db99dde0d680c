import { ByteView, RpcError } from '@rdma-rpc/core'
import fc from 'fast-check'
import { destinationOf, regionReferenceBytes, TravelsByReference } from './context.js'
import type { Encoding } from './encoding.js'
import { HeadReader } from './head-reader.js'
import { writeMessage } from './head-writer.js'

export const maxDepth = 32
const stale = 0xa5
const margin = 37

/** The seed is fixed, and differs with the scale, so that a longer run does not begin by repeating a shorter one. */
export function runs(count: number) {
  const scale = Number(process.env.RDMA_RPC_FUZZ_SCALE ?? 1)
  return { numRuns: Math.ceil(count * scale), seed: 7919 * scale }
}

export const source = {
  maxDepth,
  regionAt: (memory: ByteView, offset: number) =>
    new TestRegion(memory.view.getUint8(offset + regionReferenceBytes - 1)),
}

export class TestRegion extends TravelsByReference {
  readonly home = source

  constructor(readonly id: number) {
    super()
  }

  writeReference(view: DataView, at: number) {
    if (this.id < 0) throw new RpcError('FAILED_PRECONDITION', 'The region is revoked.')
    for (let index = 0; index < regionReferenceBytes; index++) view.setUint8(at + index, this.id)
  }
}

/** A call's message in which no array is long enough to be attached. */
const inHead = destinationOf(maxDepth, 2 ** 31)

export function encodeMessage({ write }: Pick<Encoding, 'write'>, value: unknown, limits = {}) {
  return writeMessage(write, value, { ...inHead, ...limits }, ({ memory, at, attachments = [] }) => ({
    head: Buffer.from(memory.bytes.subarray(0, at)),
    attachments,
  }))
}

export function encode(encoding: Pick<Encoding, 'write'>, value: unknown, limits = {}) {
  return encodeMessage(encoding, value, limits).head
}

export function decodeFrom({ read }: Pick<Encoding, 'read'>, memory: ByteView, length: number, limits = {}) {
  return new HeadReader(memory, 0, length, { ...source, ...limits }).finish(read)
}

/** Decodes from a receive buffer that is overwritten straight afterwards, so that a view of it would show. */
export function decode({ read }: Pick<Encoding, 'read'>, message: Uint8Array, after = margin) {
  const memory = new ByteView(Buffer.alloc(margin + message.length + after, stale))
  memory.bytes.set(message, margin)
  const value = new HeadReader(memory, margin, margin + message.length, source).finish(read)
  memory.bytes.fill(0xee)
  return value
}

/** A round trip in which every binary value that is not empty is an attachment. */
export function roundTripAttached(encoding: Pick<Encoding, 'write' | 'read'>, value: unknown) {
  const { head, attachments } = encodeMessage(encoding, value, { leastAttachmentBytes: 1 })
  const arrived = attachments.map((sent) => (ArrayBuffer.isView(sent) ? new Uint8Array(sent).buffer : sent))
  return new HeadReader(new ByteView(head), 0, head.length, source, arrived).finish(encoding.read)
}

export function roundTrip(encoding: Pick<Encoding, 'write' | 'read'>, value: unknown) {
  return decode(encoding, encode(encoding, value))
}

export function detach<V extends ArrayBufferView>(view: V) {
  structuredClone(view.buffer, { transfer: [view.buffer as ArrayBuffer] })
  return view
}

export function outcome(run: () => unknown): { value: unknown } | { code: string } {
  try {
    return { value: run() }
  } catch (thrown) {
    if (thrown instanceof RpcError) return { code: thrown.code }
    throw thrown
  }
}

/** A valid message with a few bytes changed, and perhaps cut short or lengthened. */
export function damaged(messages: fc.Arbitrary<Uint8Array>) {
  const edits = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { maxLength: 4 })
  const growth = fc.oneof({ arbitrary: fc.constant(0), weight: 3 }, fc.integer({ min: -9, max: 9 }))
  return fc.tuple(messages, edits, growth).map(([message, changes, extra]) => {
    const bytes = Buffer.alloc(Math.max(0, message.length + extra))
    Buffer.from(message).copy(bytes)
    for (const [at, byte] of changes) if (bytes.length > 0) bytes[at % bytes.length] = byte
    return bytes
  })
}

/** Memory whose every read gives other bytes, as shared memory does under a hostile peer. */
export function shifting(message: Uint8Array, changes: [number, number][]) {
  const memory = new ByteView(Buffer.alloc(message.length + 64))
  memory.bytes.set(message)
  let reads = 0
  const view = new DataView(memory.view.buffer)
  for (const name of Object.getOwnPropertyNames(DataView.prototype).filter((name) => name.startsWith('get'))) {
    view[name] = (...parameters) => {
      const [at, byte] = changes[reads++ % changes.length] as [number, number]
      memory.bytes[at % message.length] = byte
      return memory.view[name](...parameters)
    }
  }
  return { bytes: memory.bytes, view }
}
