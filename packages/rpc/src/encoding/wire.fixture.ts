import { ByteView, RpcError } from '@rdma-rpc/core'
import fc from 'fast-check'
import { type Attachment, type Encoding, noAttachment, regionReferenceBytes, TravelsByReference } from './encoding.js'

export const maxDepth = 32
const stale = 0xa5
const margin = 37

/** The seed is fixed, and differs with the scale, so that a longer run does not begin by repeating a shorter one. */
export function runs(count: number) {
  const scale = Number(process.env.RDMA_RPC_FUZZ_SCALE ?? 1)
  return { numRuns: Math.ceil(count * scale), seed: 7919 * scale }
}

export class TestRegion extends TravelsByReference {
  constructor(readonly id: number) {
    super()
  }
}

/** A send buffer full of stale bytes, at an odd offset, that notices a write outside the reserved room. */
export class TestSink {
  maxDepth = maxDepth
  maxBytes = Infinity
  memory = new ByteView(Buffer.alloc(0))
  message = Buffer.alloc(0)
  attachments: readonly Attachment[] = []
  reserved: number | undefined

  constructor(readonly leastAttachmentBytes = Infinity) {}

  reserve(bytes: number) {
    this.reserved = bytes
    this.memory = new ByteView(Buffer.alloc(bytes + 2 * margin, stale))
    return margin
  }

  commit(end: number) {
    const { bytes } = this.memory
    const outside = [...bytes.subarray(0, margin), ...bytes.subarray(-margin)]
    if (end > bytes.length - margin || outside.some((byte) => byte !== stale)) throw new Error('Wrote out of bounds')
    this.message = bytes.subarray(margin, end)
  }

  write(head: Uint8Array, attachments: readonly Attachment[]) {
    this.message = Buffer.from(head)
    this.attachments = attachments
  }

  referTo(region: object) {
    const { id } = region as TestRegion
    if (id < 0) throw new RpcError('FAILED_PRECONDITION', 'The region is revoked.')
    return new Uint8Array(regionReferenceBytes).fill(id)
  }
}

export const source = {
  maxDepth,
  attachmentCount: 0,
  takeAttachment: noAttachment,
  regionAt: (memory: ByteView, offset: number) =>
    new TestRegion(memory.view.getUint8(offset + regionReferenceBytes - 1)),
}

export function encode(encoding: Pick<Encoding, 'encode'>, value: unknown, sink = new TestSink()) {
  encoding.encode(value, sink)
  return sink.message
}

/** Decodes from a receive buffer that is overwritten straight afterwards, so that a view of it would show. */
export function decode(encoding: Pick<Encoding, 'decode'>, message: Uint8Array, after = margin) {
  const memory = new ByteView(Buffer.alloc(margin + message.length + after, stale))
  memory.bytes.set(message, margin)
  const value = encoding.decode(memory, margin, margin + message.length, source)
  memory.bytes.fill(0xee)
  return value
}

/** A round trip in which every binary value that is not empty is an attachment. */
export function roundTripAttached(encoding: Pick<Encoding, 'encode' | 'decode'>, value: unknown) {
  const sink = new TestSink(1)
  const head = encode(encoding, value, sink)
  const arrived = sink.attachments.map((sent) => (ArrayBuffer.isView(sent) ? new Uint8Array(sent).buffer : sent))
  const takeAttachment = (index: number) => arrived[index] ?? noAttachment()
  return encoding.decode(new ByteView(head), 0, head.length, {
    ...source,
    attachmentCount: arrived.length,
    takeAttachment,
  })
}

export function roundTrip(encoding: Pick<Encoding, 'encode' | 'decode'>, value: unknown) {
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
  const view = new Proxy(memory.view, {
    get(target, name) {
      const [at, byte] = changes[reads++ % changes.length] as [number, number]
      memory.bytes[at % message.length] = byte
      return Reflect.get(target, name).bind(target)
    },
  })
  return { bytes: memory.bytes, view }
}
