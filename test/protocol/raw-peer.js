// A peer written from docs/protocol/frames.md, on a bare link. It shares no code with the sessions that it tests.
import { randomUUID } from 'node:crypto'
import { dialTcp, holdSpan, listenTcp, parseAddress } from '@rdma-rpc/core'
import { dialRdma, dialShm, listenRdma, listenShm } from '@rdma-rpc/native'
import { Packr } from 'msgpackr'

// biome-ignore format: a table
export const Type = {
  call: 1, reply: 2, error: 3, cancel: 4, metadata: 5, accept: 6, item: 7, end: 8, stop: 9, oneway: 10,
  credit: 16, bind: 17, grant: 18, revoke: 19, revoked: 20, spans: 21, taken: 22, declined: 23, withdraw: 24,
  hello: 32, welcome: 33, ready: 34, probe: 35, offer: 36, ping: 37, pong: 38, health: 39,
  drain: 40, drained: 41, goodbye: 42, begin: 64, segment: 65, abort: 66,
}

export const terms = {
  maxMessageBytes: 2 ** 20,
  maxMetadataBytes: 1024,
  maxDepth: 16,
  streamWindowBytes: 1024,
}

const packr = new Packr({ useRecords: false })
const linkOptions = { logger: { debug() {}, info() {}, warn() {}, error() {} }, poll: 'event', rdma: {} }

export const pack = (value) => Buffer.from(packr.pack(value))
export const unpack = (bytes) => packr.unpack(bytes)

export function u32(value) {
  return Buffer.from(Uint32Array.of(value).buffer)
}

export function prefixed(fields, payload = Buffer.alloc(0)) {
  const map = pack(fields)
  return Buffer.concat([u32(map.length), map, Buffer.alloc((8 - ((4 + map.length) % 8)) % 8), payload])
}

export const fieldsOf = (body) => unpack(body.subarray(4, 4 + body.readUInt32LE(0)))

export function frame(type, { flags = 0, methodId = 0, callId = 0, body = Buffer.alloc(0), length } = {}) {
  return Buffer.concat([u32(length ?? body.length), u32(type | (flags << 8) | (methodId << 16)), u32(callId), body])
}

/** Announces the frame that starts with this header. */
export function begin(header, { slot = 0, attachments = 0, attachedBytes = 0 } = {}) {
  const body = Buffer.concat([header.subarray(0, 12), u32(attachments), u32(attachedBytes)])
  return frame(Type.begin, { methodId: slot, body })
}

/** A frame as a segmented message, in segments that fit any link. An empty attachment stands for a span. */
export function inSegments(whole, attachments = []) {
  const bytes = Buffer.concat([whole.subarray(12), ...attachments.map(({ length }) => u32(length)), ...attachments])
  const frames = [begin(whole, { attachments: attachments.length, attachedBytes: Buffer.concat(attachments).length })]
  for (let at = 0; at < bytes.length; at += 1000)
    frames.push(frame(Type.segment, { body: bytes.subarray(at, at + 1000) }))
  return frames
}

export function grantBody({ addr = 0n, length = 64n, rkey = 1, access = 3 } = {}) {
  return Buffer.concat([Buffer.from(BigUint64Array.of(addr, length).buffer), u32(rkey), u32(access)])
}

export const hello = (fields) => frame(Type.hello, { body: pack({ ...terms, credentials: {}, ...fields }) })

export const welcome = (fields) =>
  frame(Type.welcome, { body: pack({ ...terms, regions: [], serving: true, notServing: [], ...fields }) })

export const bind = (methodId, name, shape, input = 'msgpack') =>
  frame(Type.bind, { methodId, body: pack({ name, shape, input, output: 'msgpack' }) })

export function addressOn(scheme) {
  if (scheme === 'rdma') return `rdma://${process.env.RDMA_RPC_TEST_HOST}:0`
  return scheme === 'shm' ? `shm://test-${randomUUID()}` : 'tcp://127.0.0.1:0'
}

export class RawPeer {
  received = []
  isClosed = false
  #link
  #wake = () => {}

  constructor(link) {
    this.#link = link
    link.start({
      onBatch: (memory, start, end) => this.#read(Buffer.from(memory.bytes.subarray(start, end))),
      onSegment: (slot, bytes) => this.#read(frame(Type.segment, { methodId: slot, body: bytes })),
      roomFor() {},
      onWritable: () => this.#wake(),
      onClose: () => {
        this.isClosed = true
        this.#wake()
      },
    })
  }

  static async dial(text) {
    const address = parseAddress(text)
    const options = { ...linkOptions, signal: new AbortController().signal }
    const dial = { shm: dialShm, rdma: dialRdma }[address.scheme] ?? dialTcp
    return new RawPeer(await dial(address.name ?? address, options))
  }

  /** Dials and shakes hands. */
  static async connect(address, fields) {
    const peer = await RawPeer.dial(address)
    await peer.send(hello(fields))
    await peer.next(Type.welcome)
    await peer.send(frame(Type.ready, { body: pack({ regions: [] }) }))
    return peer
  }

  static listen(scheme, onPeer) {
    const address = parseAddress(addressOn(scheme))
    const admit = () => ({ fill: (link) => onPeer(new RawPeer(link)), giveUp() {} })
    const options = { ...linkOptions, setupTimeoutMs: 60_000, admit }
    return { shm: listenShm, rdma: listenRdma, tcp: listenTcp }[scheme](address.name ?? address, options)
  }

  async send(...pieces) {
    for (const piece of pieces) {
      let at = this.#link.reserve(piece.length)
      for (; at < 0 && !this.isClosed; at = this.#link.reserve(piece.length)) await this.#change()
      if (this.isClosed) return
      this.#link.sendMemory.bytes.set(piece, at)
      this.#link.commit(at + piece.length)
    }
    this.#link.flush()
  }

  /** Resolves to the body of a `grant` frame for the span. */
  async grant(span) {
    const { extent } = holdSpan(span, 'The span')
    const { addr, rkey } = await this.#link.grant(extent, 'r')
    return grantBody({ addr, rkey, length: BigInt(extent.byteLength), access: 1 })
  }

  /** Takes the first frame of a type, or gives undefined if the link ends without one. */
  async next(type) {
    for (;;) {
      const index = this.received.findIndex((candidate) => candidate.type === type)
      if (index >= 0) return this.received.splice(index, 1)[0]
      if (this.isClosed) return undefined
      await this.#change()
    }
  }

  /** The message with which the other end closes. */
  async farewell() {
    return unpack((await this.next(Type.goodbye)).body).message
  }

  close(lingerMs = 0) {
    this.isClosed = true
    this.#wake()
    return this.#link.close(lingerMs)
  }

  #change() {
    return new Promise((resolve) => {
      this.#wake = resolve
    })
  }

  #read(batch) {
    for (let at = 0; at < batch.length; at += 12 + batch.readUInt32LE(at)) {
      const body = batch.subarray(at + 12, at + 12 + batch.readUInt32LE(at))
      const header = { type: batch[at + 4], flags: batch[at + 5], methodId: batch.readUInt16LE(at + 6) }
      this.received.push({ ...header, callId: batch.readUInt32LE(at + 8), body })
    }
    this.#wake()
  }
}
