import { expect, onTestFinished } from 'vitest'
import type {
  DialOptions,
  Extent,
  Hold,
  Link,
  LinkListener,
  LinkReceiver,
  ListenOptions,
  Pool,
  RemoteKey,
  RpcError,
} from '../index.js'

/** What the contract needs of a link. Take `holdSpan` from the same build of core as the pool. */
export interface LinkSubject {
  /** On a fresh address each time. */
  listen(options: ListenOptions): Promise<LinkListener>
  /** `address` is a listener's. */
  dial(address: string, options: DialOptions): Promise<Link>
  createPool(bytes: number): Pool | Promise<Pool>
  holdSpan(span: unknown, what: string): Hold
}

const quiet = { debug() {}, info() {}, warn() {}, error() {} }
export const linkOptions = { logger: quiet, poll: 'adaptive', rdma: {} } as const
export const dialOptions = (signal = new AbortController().signal): DialOptions => ({ ...linkOptions, signal })

export const until = (condition: () => boolean) => expect.poll(condition, { interval: 2 }).toBe(true)

/** Bytes that differ with their position and the seed. */
export function pattern(length: number, seed = 0): Buffer {
  const period = Buffer.from(Array.from({ length: Math.min(length, 251) }, (_, index) => index * 7 + seed + 1))
  return Buffer.alloc(length, period)
}

export const read = (link: Link, key: RemoteKey, extent: Extent) =>
  link.transfer('read', [{ key, offset: 0, extent }], extent.byteLength)
export const write = (link: Link, key: RemoteKey, extent: Extent) =>
  link.transfer('write', [{ key, offset: 0, extent }], extent.byteLength)

export const headerBytes = 12
const segmentType = 65

/** A frame of the type 128, which no link takes for its own. */
export function frameOf(payload: Uint8Array | string): Buffer {
  const frame = Buffer.concat([Buffer.alloc(headerBytes), Buffer.from(payload)])
  frame.writeUInt32LE(frame.length - headerBytes)
  frame[4] = 128
  return frame
}

/** One end of a link. It keeps the bodies of the frames that arrive, and the segments by their slot. */
export class End implements LinkReceiver {
  readonly frames: Buffer[] = []
  readonly segments: Buffer[][] = [[], [], [], [], []]
  readonly errors: RpcError[] = []
  batches = 0
  onFrame = (_frame: Buffer): void => {}
  private wake = (): void => {}

  constructor(readonly link: Link) {}

  start(): this {
    this.link.start(this)
    return this
  }

  onBatch({ bytes, view }: Link['sendMemory'], start: number, end: number): void {
    this.batches++
    for (let at = start; at < end; at += headerBytes + view.getUint32(at, true)) {
      // Cut at the batch's end, so that a frame that was split shows as a wrong one.
      const body = bytes.subarray(at + headerBytes, Math.min(end, at + headerBytes + view.getUint32(at, true)))
      if (bytes[at + 4] === segmentType) this.onSegment(view.getUint16(at + 6, true), body)
      else {
        this.frames.push(Buffer.from(body))
        this.onFrame(Buffer.from(body))
      }
    }
  }

  onSegment(slot: number, bytes: Uint8Array): void {
    this.segments[slot]?.push(Buffer.from(bytes))
  }

  roomFor(): undefined {}

  onWritable(): void {
    this.wake()
  }

  onClose(error: RpcError): void {
    this.errors.push(error)
  }

  /** Commits without flushing. */
  tryPut(payload: Uint8Array | string): boolean {
    const frame = frameOf(payload)
    const at = this.link.reserve(frame.length)
    if (at === -1) return false
    this.link.sendMemory.bytes.set(frame, at)
    this.link.commit(at + frame.length)
    return true
  }

  writable(): Promise<void> {
    return new Promise((resolve) => {
      this.wake = resolve
    })
  }

  async send(...payloads: (Uint8Array | string)[]): Promise<void> {
    for (const payload of payloads) while (!this.tryPut(payload)) await this.writable()
    this.link.flush()
  }

  /** Overwrites each segment as soon as the link has taken it. */
  async sendSegments(slot: number, bytes: Buffer): Promise<void> {
    for (let at = 0; at < bytes.length; ) {
      const taken = this.link.sendSegment(slot, bytes.subarray(at))
      bytes.fill(0, at, at + taken)
      at += taken
      this.link.flush()
      if (taken === 0) await this.writable()
    }
  }

  async texts(count: number): Promise<string[]> {
    await until(() => this.frames.length >= count)
    return this.frames.map(String)
  }
}

/** Everything that these helpers open is closed when the test ends. */
export async function listen(subject: Pick<LinkSubject, 'listen'>, options: Partial<ListenOptions> = {}) {
  const seen = { links: [] as Link[], admitted: 0, givenUp: 0 }
  const admit = () => {
    seen.admitted++
    return { fill: (link: Link) => void seen.links.push(link), giveUp: () => void seen.givenUp++ }
  }
  const listener = await subject.listen({ ...linkOptions, setupTimeoutMs: 60_000, admit, ...options })
  onTestFinished(async () => {
    await Promise.all([listener.close(), ...seen.links.map((link) => link.close(0))])
  })
  return { listener, seen }
}

export async function connectPair(subject: Pick<LinkSubject, 'listen' | 'dial'>, { start = true } = {}) {
  const { listener, seen } = await listen(subject)
  const client = new End(await subject.dial(listener.address, dialOptions()))
  onTestFinished(() => client.link.close(0))
  await until(() => seen.links.length === 1)
  const server = new End(seen.links[0] as Link)
  if (start) for (const end of [client, server]) end.start()
  return { client, server, listener }
}

/** Call it before `connectPair`, so that the links close before the pool. */
export async function openMemory(subject: Pick<LinkSubject, 'createPool' | 'holdSpan'>, poolBytes: number) {
  const pool = await subject.createPool(poolBytes)
  const holds: Hold[] = []
  onTestFinished(async () => {
    for (const hold of holds) hold.end()
    await pool.close()
  })
  return async (contents: Buffer | number) => {
    const block = await pool.alloc(typeof contents === 'number' ? contents : contents.length)
    const hold = subject.holdSpan(block, 'The span')
    holds.push(hold)
    const bytes = block.view(Buffer)
    if (typeof contents !== 'number') bytes.set(contents)
    return { block, extent: hold.extent, bytes }
  }
}
