import { invalid } from '../errors.js'
import { checkBounds, subspanLength } from './bounds.js'
import type { Extent, Hold, Slab } from './extent.js'
import { bufferMoved } from './heap-memory.js'
import type { Lease, UserBufferOwner } from './lease.js'
import type { BlockMemory } from './pool-memory.js'
import { type Block, Branded, type Span, type ViewKind } from './types.js'

/** A view keeps its block from being collected, and so from being emptied while the user still reads it. */
const contentsOfBuffers = new WeakMap<ArrayBuffer, BlockContents>()

/** What a block, its subspans, views and extents share. The block counts as collected once this is. */
export class BlockContents implements UserBufferOwner {
  private userBuffer: ArrayBuffer | undefined = undefined

  constructor(
    readonly lease: Lease,
    readonly memory: BlockMemory,
  ) {}

  /** Made at the first view: a block that is only ever transferred needs none. */
  buffer(): ArrayBuffer {
    if (this.userBuffer === undefined) {
      // Not a closure, which would keep this object alive from native code.
      this.userBuffer = this.memory.createUserBuffer(this.lease.forgetUserBuffer.bind(this.lease))
      contentsOfBuffers.set(this.userBuffer, this)
      this.lease.trackUserBuffer(this)
    }
    if (this.userBuffer.byteLength === 0) throw bufferMoved()
    return this.userBuffer
  }

  detachUserBuffer(): boolean {
    return this.userBuffer === undefined || this.memory.detachUserBuffer(this.userBuffer)
  }
}

class BlockExtent implements Extent {
  readonly slab: Slab
  readonly offset: number

  constructor(
    private readonly contents: BlockContents,
    private readonly start: number,
    readonly byteLength: number,
  ) {
    const { owner, range, foreign } = contents.lease
    this.slab = (foreign ?? owner).slab
    this.offset = (foreign ?? range).offset + start
  }

  slice(offset: number, byteLength: number): Extent {
    checkBounds('span', this.byteLength, offset, byteLength)
    return new BlockExtent(this.contents, this.start + offset, byteLength)
  }

  bytes(): Uint8Array {
    return this.contents.memory.bytes(this.start, this.byteLength)
  }
}

let holdIfSpan: (span: object, what: string, onRelease?: () => void, onPoolClose?: () => void) => Hold | undefined

/** Its fields are private at run time too: through them user code could reach the whole slab. */
class PoolSpan extends Branded implements Span {
  readonly #contents: BlockContents
  readonly #start: number
  readonly #byteLength: number

  constructor(contents: BlockContents, start: number, byteLength: number) {
    super()
    this.#contents = contents
    this.#start = start
    this.#byteLength = byteLength
  }

  // Not a static method, which user code could reach through any span's `constructor`.
  static {
    holdIfSpan = (span, what, onRelease, onPoolClose) => {
      if (!(#contents in span)) return undefined
      const { lease } = span.#contents
      lease.checkLive(what)
      return lease.hold(new BlockExtent(span.#contents, span.#start, span.#byteLength), onRelease, onPoolClose)
    }
  }

  get byteLength(): number {
    return this.#byteLength
  }

  view<V>(kind: ViewKind<V>): V {
    const width = typeof kind === 'function' ? kind.BYTES_PER_ELEMENT : undefined
    if (typeof width !== 'number') {
      throw invalid('view() takes a typed array class, as in view(Uint8Array).')
    }
    this.#contents.lease.checkLive('The span to view')
    if (this.#start % width !== 0 || this.#byteLength % width !== 0) {
      throw invalid(
        `Cannot view ${this.#byteLength} bytes at offset ${this.#start} of a block as a ${kind.name}: ` +
          `both numbers must be multiples of ${width}. Take an aligned subspan.`,
      )
    }
    const buffer = this.#contents.buffer()
    // `new Buffer()` prints a deprecation warning.
    if ((kind as unknown) === Buffer) return Buffer.from(buffer, this.#start, this.#byteLength) as V
    return new kind(buffer, this.#start, this.#byteLength / width)
  }

  subspan(offset: number, length?: number): Span {
    this.#contents.lease.checkLive('The span to divide')
    const byteLength = subspanLength('span', this.#byteLength, offset, length)
    return new PoolSpan(this.#contents, this.#start + offset, byteLength)
  }
}

export class PoolBlock extends PoolSpan implements Block {
  readonly #lease: Lease

  constructor(contents: BlockContents) {
    super(contents, 0, contents.lease.byteLength)
    this.#lease = contents.lease
  }

  release(): void {
    this.#lease.release('release')
  }

  [Symbol.dispose](): void {
    this.release()
  }
}

/**
 * Keeps a span's memory from being reused. `what` starts the sentence of an error, as in `The target of read()`.
 * `onRelease` runs once if the block is released or its pool closed while the hold is open, and must not throw.
 * Nor may `onPoolClose`, which runs when the pool closes while the hold is open, even after a release.
 */
export function holdSpan(span: unknown, what: string, onRelease?: () => void, onPoolClose?: () => void): Hold {
  const hold = typeof span === 'object' && span !== null ? holdIfSpan(span, what, onRelease, onPoolClose) : undefined
  if (hold !== undefined) return hold
  throw invalid(`${what} must be a block from pool.alloc() or a subspan of one. Copy other memory into a block first.`)
}

/** For schemas, as in `z.custom<Span>(isSpan)`. */
export function isSpan(candidate: unknown): candidate is Span {
  return candidate instanceof PoolSpan
}

export function isBlock(candidate: unknown): candidate is Block {
  return candidate instanceof PoolBlock
}
