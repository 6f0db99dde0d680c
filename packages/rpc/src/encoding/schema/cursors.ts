// The two layouts as a plan's reader sees them. Each length is read once and then checked, so bytes that a peer changes
// meanwhile do no harm.
import { type ByteView, isBlock, isRecord } from '@rdma-rpc/core'
import { type ArrayKind, paddingAfter } from '../binary.js'
import { BinaryReader } from '../binary-section.js'
import type { MessageSource } from '../encoding.js'
import { malformed } from '../faults.js'
import { sideAlignment } from '../msgpack/format.js'
import { readValue } from '../msgpack/value-encoding.js'
import type { SideType } from './leaves.js'
import { longSize, recordHeaderBytes } from './record-writer.js'
import { maxCachedChars, readShortText } from './short-text.js'

export interface Cursor {
  readonly view: DataView
  /** Where the next scalar lies. Whoever moves it checks it against `end`. */
  at: number
  readonly end: number
  /** A count, or the index of a case. */
  size(): number
  text(): string
  side(type: SideType): unknown
  /** Steps over a struct without fields. */
  empty(): void
  /** Throws unless the whole message has been read. */
  finish(): void
}

function badLength(): Error {
  return malformed('its length does not fit its schema')
}

/** Returns the offset of the next `bytes`. */
export function advance(cursor: Cursor, bytes: number): number {
  const start = cursor.at
  if (bytes > cursor.end - start) throw badLength()
  cursor.at = start + bytes
  return start
}

/** Strings and arrays have their lengths among the scalars, and their contents after them. */
export class FlatCursor implements Cursor {
  readonly view: DataView
  readonly end: number
  private readonly contents: BinaryReader

  constructor(
    fixedBytes: number,
    memory: ByteView,
    public at: number,
    end: number,
    source: MessageSource,
  ) {
    this.view = memory.view
    this.end = at + fixedBytes
    if (this.end > end) throw badLength()
    this.contents = new BinaryReader(memory, at, this.end, end, source)
  }

  empty(): void {}

  size(): number {
    return this.view.getUint32(advance(this, 4), true)
  }

  text(): string {
    return this.contents.utf8(this.size())
  }

  side(type: SideType): unknown {
    return readFlatArray(this.contents, type, this.size())
  }

  finish(): void {
    this.contents.finish()
  }
}

export function readFlatArray(contents: BinaryReader, type: SideType, length: number): unknown {
  const array = type.array as ArrayKind<ArrayBufferView>
  return array.BYTES_PER_ELEMENT === 1
    ? contents.bytes(length, 1)
    : contents.array(array, length, array.BYTES_PER_ELEMENT)
}

/**
 * Slicing a string costs a fifth of decoding one, so text is decoded a window at a time. V8 keeps the whole parent of a
 * slice alive, so a string that the user keeps holds on to this much at most.
 */
export const textWindowBytes = 1024

const noSideValues: readonly unknown[] = []

export class RecordCursor implements Cursor {
  readonly view: DataView
  at: number
  readonly end: number
  private readonly sideValues: readonly unknown[]
  private nextSide = 0
  // The same bytes as Latin-1 and as UTF-16, each with the offset at which it starts.
  private narrow = ''
  private narrowStart = 0
  private wide = ''
  private wideStart = 0

  constructor(
    private readonly memory: ByteView,
    private readonly start: number,
    end: number,
    source: MessageSource,
  ) {
    this.view = memory.view
    this.at = start + recordHeaderBytes
    if (this.at > end) throw badLength()
    this.end = start + this.view.getUint32(start, true)
    this.sideValues = this.end === end ? noSideValues : readSideValues(memory, start, this.end, end, source)
  }

  /** Every value takes a byte of the record, so that the work for a list stays in proportion to its bytes. */
  empty(): void {
    advance(this, 1)
  }

  /** Starts again, without decoding the side values twice. */
  rewind(): void {
    this.at = this.start + recordHeaderBytes
    this.nextSide = 0
    this.narrow = ''
    this.narrowStart = 0
    this.wide = ''
    this.wideStart = 0
  }

  size(): number {
    const first = this.view.getUint8(advance(this, 1))
    return first < longSize ? first : this.view.getUint32(advance(this, 4), true)
  }

  text(): string {
    const size = this.size()
    const length = size >>> 1
    if ((size & 1) === 1) return this.wideText(length)
    const start = advance(this, length)
    if (length <= maxCachedChars && start + maxCachedChars <= this.end) return readShortText(this.view, start, length)
    if (this.at > this.narrowStart + this.narrow.length) {
      this.narrowStart = start
      this.narrow = this.window('latin1', start)
    }
    return this.narrow.slice(start - this.narrowStart, this.at - this.narrowStart)
  }

  private wideText(length: number): string {
    advance(this, paddingAfter(this.at - this.start, 2))
    const start = advance(this, 2 * length)
    if (this.at > this.wideStart + 2 * this.wide.length) {
      this.wideStart = start
      this.wide = this.window('utf16le', start)
    }
    const first = (start - this.wideStart) >> 1
    return this.wide.slice(first, first + length)
  }

  /** It holds the string that ends at `at`, and nothing else if that is longer than a window. */
  private window(encoding: 'latin1' | 'utf16le', start: number): string {
    return this.memory.bytes.toString(encoding, start, Math.max(this.at, Math.min(this.end, start + textWindowBytes)))
  }

  side(type: SideType): unknown {
    this.empty()
    const value = this.sideValues[this.nextSide++]
    if (this.nextSide > this.sideValues.length || !type.accepts(value)) throw badSideValues()
    if (type.isDropped) releaseBlocksIn(value)
    return value
  }

  finish(): void {
    if (this.at !== this.end) throw badLength()
    if (this.nextSide !== this.sideValues.length) throw badSideValues()
  }
}

function readSideValues(
  memory: ByteView,
  start: number,
  recordEnd: number,
  end: number,
  source: MessageSource,
): unknown[] {
  const sideStart = recordEnd + paddingAfter(recordEnd - start, sideAlignment)
  if (sideStart >= end || recordEnd < start + recordHeaderBytes) throw badLength()
  const values = readValue(memory, sideStart, end, source, source.maxDepth + 1)
  if (!Array.isArray(values)) throw badSideValues()
  return values
}

/** The program never sees these blocks, so it could not release them. */
function releaseBlocksIn(value: unknown): void {
  if (isBlock(value)) value.release()
  else if (Array.isArray(value) || value instanceof Set || value instanceof Map) {
    for (const member of value) releaseBlocksIn(member)
  } else if (isRecord(value)) releaseBlocksIn(Object.values(value))
}

function badSideValues(): Error {
  return malformed('what follows its record does not fit its schema')
}
