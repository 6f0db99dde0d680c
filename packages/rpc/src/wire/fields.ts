import { ByteView, type Code, codes, type Frame, isRecord, messageOf, protocolError, RpcError } from '@rdma-rpc/core'
import { totalBytes } from '../encoding/binary.js'
import { type MessageSink, type MessageSource, valueEncoding } from '../encoding/index.js'
import { capture, type Encoded, scratch } from './encoded.js'
import { hasSideTable, isMap, isText, isTextEqual, membersOf } from './field-scan.js'

/** The most that the protocol's own part of a message may take. */
export const maxFieldsBytes = 1024 * 1024

const maxDepth = 16
const longestNumberBytes = 9
const maxErrorLength = 16 * 1024

function refuseRegion(): never {
  throw new Error('a region cannot travel here')
}

const source: MessageSource = { maxDepth, regionAt: refuseRegion }

/** The protocol's own messages are MessagePack maps, whose unknown keys a receiver ignores. */
export function encodeFields(fields: object): Encoded {
  return capture(valueEncoding, fields, maxDepth)
}

/** Frames the fields as it takes them: their length as a u32, the map, and zeros up to a multiple of 8. */
class PrefixSink implements MessageSink {
  readonly maxDepth = maxDepth
  readonly referTo = refuseRegion
  prefix: Uint8Array = new Uint8Array()
  private start = 0

  get memory(): ByteView {
    return scratch.memory
  }

  reserve(bytes: number): number {
    this.start = scratch.reserve(padded(4 + bytes))
    return this.start + 4
  }

  commit(end: number): void {
    const { view, bytes } = scratch.memory
    const paddedEnd = this.start + padded(end - this.start)
    view.setUint32(this.start, end - this.start - 4, true)
    for (let at = end; at < paddedEnd; at++) bytes[at] = 0
    this.prefix = scratch.take(paddedEnd)
  }

  commitParts(parts: Uint8Array[]): void {
    let at = this.reserve(totalBytes(parts))
    for (const part of parts) {
      scratch.memory.bytes.set(part, at)
      at += part.length
    }
    this.commit(at)
  }
}

const prefixSink = new PrefixSink()

/** Encodes fields that go before a user's payload. */
export function encodePrefix(fields: object): Uint8Array {
  valueEncoding.encode(fields, prefixSink)
  return prefixSink.prefix
}

/** The length of a prefix's fields, which is what limits count. */
export function fieldsBytesOf(prefix: Uint8Array): number {
  return (
    (prefix[0] as number) | ((prefix[1] as number) << 8) | ((prefix[2] as number) << 16) | ((prefix[3] as number) << 24)
  )
}

/** One field's bytes, known to be well formed, for a reader that may never need them. */
export class DeferredField {
  private kept: string | undefined

  constructor(
    private memory: ByteView | undefined,
    private readonly start: number,
    private readonly end: number,
  ) {}

  /** Call it before the frame's memory is reused. A string is the cheapest copy of a few bytes. */
  keep(): void {
    this.kept ??= this.memory?.bytes.toString('latin1', this.start, this.end)
    this.memory = undefined
  }

  decode(): unknown {
    if (this.memory !== undefined) return valueEncoding.decode(this.memory, this.start, this.end, false, source)
    const bytes = Buffer.from(this.kept as string, 'latin1')
    return valueEncoding.decode(new ByteView(bytes), 0, bytes.length, false, source)
  }
}

/**
 * A peer's fields, valid for as long as their frame is. Only those that are asked for are built, so unknown ones cost
 * no heap. Each accessor throws a protocol error unless the field has the right type.
 */
export class Fields {
  private readonly memory: ByteView
  /** Where each key and each value starts, and then the end. */
  private readonly offsets: readonly number[] = []
  /** A side table can only be read whole. */
  private readonly decoded: Record<string, unknown> | undefined

  private constructor({ memory, type }: Frame, start: number, end: number, maxBytes: number) {
    if (end - start > maxBytes) throw protocolError(`a frame of type ${type} is too long`)
    this.memory = memory
    try {
      if (isMap(memory, start, end)) {
        this.offsets = membersOf(memory, start, end, maxDepth)
        return
      }
      const whole = hasSideTable(memory, start, end) && valueEncoding.decode(memory, start, end, false, source)
      if (isRecord(whole)) this.decoded = whole
    } catch (error) {
      throw protocolError(`a frame of type ${type} is malformed (${messageOf(error)})`)
    }
    if (this.decoded === undefined) throw protocolError(`a frame of type ${type} holds no map`)
  }

  static of(frame: Frame): Fields {
    return new Fields(frame, frame.start, frame.end, maxFieldsBytes)
  }

  /** Reads what `encodePrefix` wrote, and leaves the frame at the payload. */
  static takePrefix(frame: Frame, maxBytes = maxFieldsBytes): Fields {
    const length = frame.length < 4 ? Infinity : frame.memory.view.getUint32(frame.start, true)
    if (padded(4 + length) > frame.length) throw protocolError('the fields of a message are longer than the message')
    const fields = new Fields(frame, frame.start + 4, frame.start + 4 + length, maxBytes)
    frame.start += padded(4 + length)
    return fields
  }

  has(key: string): boolean {
    return this.decoded === undefined ? this.find(key) >= 0 : this.decoded[key] !== undefined
  }

  text(key: string): string {
    return this.get(key, (value) => typeof value === 'string')
  }

  integer(key: string, min = 0, max = Number.MAX_SAFE_INTEGER): number {
    const value = this.decode(key, longestNumberBytes)
    if (typeof value === 'number' && Number.isInteger(value) && value >= min && value <= max) return value
    throw wrongField(key)
  }

  get<T>(key: string, fits: (value: unknown) => value is T): T {
    const value = this.decode(key, maxFieldsBytes)
    if (!fits(value)) throw wrongField(key)
    return value
  }

  /** For a map of strings, which nothing is built for yet. Undefined if it has been decoded already. */
  deferTextMap(key: string): DeferredField | undefined {
    if (this.decoded !== undefined) return undefined
    const { memory, offsets } = this
    const index = this.find(key)
    const start = offsets[index] ?? 0
    const end = offsets[index + 1] ?? 0
    if (index < 0 || !isMap(memory, start, end)) throw wrongField(key)
    const members = membersOf(memory, start, end, maxDepth)
    for (let value = 1; value < members.length; value += 2) {
      if (!isText(memory, members[value] as number)) throw wrongField(key)
    }
    return new DeferredField(memory, start, end)
  }

  /** The index of the value's offset, or -1. Of a key that comes twice, the last counts. */
  private find(key: string): number {
    const { memory, offsets } = this
    for (let index = offsets.length - 2; index > 0; index -= 2) {
      if (isTextEqual(memory, offsets[index - 1] as number, offsets[index] as number, key)) return index
    }
    return -1
  }

  private decode(key: string, maxBytes: number): unknown {
    if (this.decoded !== undefined) return narrowIntegers(this.decoded[key])
    const index = this.find(key)
    if (index < 0) return undefined
    const start = this.offsets[index] as number
    const end = this.offsets[index + 1] as number
    if (end - start > maxBytes) return undefined
    try {
      return narrowIntegers(valueEncoding.decode(this.memory, start, end, false, source))
    } catch (error) {
      throw protocolError(`the field ${key} is malformed (${messageOf(error)})`)
    }
  }
}

/** The fields of an `error` or a `goodbye`. */
export function errorFields(code: Code, message: string, maxLength = maxErrorLength): object {
  return { code: codes.indexOf(code) + 1, message: message.slice(0, maxLength) }
}

export function readError(fields: Fields): RpcError {
  return new RpcError(codes[fields.integer('code') - 1] ?? 'UNKNOWN', fields.text('message').slice(0, maxErrorLength))
}

export function isNames(value: unknown): value is string[] {
  return Array.isArray(value) && value.every((name) => typeof name === 'string')
}

function wrongField(key: string): RpcError {
  return protocolError(`the field ${key} is missing or has the wrong type`)
}

/** A peer's MessagePack library may write any integer in 64 bits, which decodes as a bigint. */
function narrowIntegers(value: unknown): unknown {
  if (typeof value === 'bigint') return Number.isSafeInteger(Number(value)) ? Number(value) : value
  return Array.isArray(value) ? value.map(narrowIntegers) : value
}

function padded(bytes: number): number {
  return Math.ceil(bytes / 8) * 8
}
