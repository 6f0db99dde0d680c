/// <reference lib="es2024.string" />
import { ByteView } from '@rdma-rpc/core'
import { copyRange, paddingAfter, rangeOf } from '../binary.js'
import type { MessageSink } from '../encoding.js'
import { sideAlignment } from '../msgpack/format.js'
import { type PathMapping, split } from '../msgpack/split.js'
import { packHead } from '../msgpack/value-encoding.js'
import type { SideType } from './leaves.js'

/** The length of the record, these four bytes included. */
export const recordHeaderBytes = 4
/** As a size's first byte, it says that a u32 follows. */
export const longSize = 0xff

const initialBytes = 16 * 1024
/** A buffer that has grown past this is not kept for the next message. */
const keptBytes = 1024 * 1024
/** Up to here a loop in JavaScript beats a call into Node. */
const loopChars = 64
const beyondLatin1 = /[\u0100-\uffff]/

let spare: RecordWriter | undefined

/** Writes the record layout into a buffer of its own: getters run meanwhile, and may send messages themselves. */
export class RecordWriter {
  at = recordHeaderBytes
  capacity = initialBytes
  private memory = new ByteView(Buffer.allocUnsafeSlow(initialBytes))
  view = this.memory.view
  sideValues: unknown[] | undefined = undefined

  static take(): RecordWriter {
    const writer = spare ?? new RecordWriter()
    spare = undefined
    return writer
  }

  release(): void {
    this.at = recordHeaderBytes
    this.sideValues = undefined
    if (this.capacity <= keptBytes) spare = this
  }

  /** Returns the offset of room for `bytes`. Read `view` afterwards. */
  advance(bytes: number): number {
    const start = this.at
    this.at = start + bytes
    if (this.at > this.capacity) this.grow()
    return start
  }

  /** Makes room up to `at`. */
  grow(): void {
    const grown = new ByteView(Buffer.allocUnsafeSlow(Math.max(2 * this.capacity, this.at)))
    grown.bytes.set(this.memory.bytes)
    this.memory = grown
    this.view = grown.view
    this.capacity = grown.bytes.length
  }

  size(size: number): void {
    const at = this.advance(size < longSize ? 1 : 5)
    this.view.setUint8(at, Math.min(size, longSize))
    if (size >= longSize) this.view.setUint32(at + 1, size, true)
  }

  /** Returns false for text with a lone surrogate. */
  text(text: string): boolean {
    const { length } = text
    const start = this.at + 1
    if (length > loopChars || start + length > this.capacity) return this.anyText(text)
    const { view } = this
    let seen = 0
    let index = 0
    for (; index + 4 <= length; index += 4) {
      const a = text.charCodeAt(index)
      const b = text.charCodeAt(index + 1)
      const c = text.charCodeAt(index + 2)
      const d = text.charCodeAt(index + 3)
      if ((a | b | c | d) > 0xff) return this.wideText(text)
      view.setInt32(start + index, a | (b << 8) | (c << 16) | (d << 24), true)
    }
    for (; index < length; index++) {
      const code = text.charCodeAt(index)
      seen |= code
      view.setUint8(start + index, code)
    }
    if (seen > 0xff) return this.wideText(text)
    view.setUint8(start - 1, 2 * length)
    this.at = start + length
    return true
  }

  private anyText(text: string): boolean {
    if (beyondLatin1.test(text)) return this.wideText(text)
    this.size(2 * text.length)
    const at = this.advance(text.length)
    this.memory.bytes.write(text, at, 'latin1')
    return true
  }

  private wideText(text: string): boolean {
    const { length } = text
    this.size(2 * length + 1)
    if (this.at % 2 === 1) this.size(0)
    const at = this.advance(2 * length)
    if (length > loopChars) {
      this.memory.bytes.write(text, at, 'utf16le')
      return text.isWellFormed()
    }
    const { view } = this
    let hasSurrogate = false
    for (let index = 0; index < length; index++) {
      const code = text.charCodeAt(index)
      hasSurrogate ||= (code & 0xf800) === 0xd800
      view.setUint16(at + 2 * index, code, true)
    }
    return !hasSurrogate || text.isWellFormed()
  }

  /** The type has accepted the value. */
  side({ array }: SideType, value: unknown): void {
    this.size(0)
    this.sideValues ??= []
    if (array === undefined || Object.getPrototypeOf(value) === array.prototype) this.sideValues.push(value)
    else {
      // A Buffer or another subclass travels as the plain array that the field names.
      const { buffer, byteOffset, byteLength } = value as ArrayBufferView
      this.sideValues.push(new array(buffer, byteOffset, byteLength / array.BYTES_PER_ELEMENT))
    }
  }

  /** `locate` turns a path within the side values into one within the user's value. */
  commit(sink: MessageSink, locate?: PathMapping): void {
    const length = this.at
    this.view.setUint32(0, length, true)
    if (this.sideValues === undefined) {
      const at = sink.reserve(length)
      copyRange(this.memory, 0, length, sink.memory, at)
      sink.commit(at + length)
      return
    }
    while (paddingAfter(this.at, sideAlignment) > 0) this.size(0)
    const parted = split(this.sideValues, sink, { maxDepth: sink.maxDepth + 1, locate })
    parted.binaries.commit([rangeOf(this.memory, 0, this.at), packHead(parted)], sink)
  }
}
