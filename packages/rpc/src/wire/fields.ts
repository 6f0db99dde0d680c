import {
  type ByteView,
  type Code,
  codes,
  type Frame,
  isRecord,
  messageOf,
  protocolError,
  RpcError,
} from '@rdma-rpc/core'
import { type MessageSource, valueEncoding } from '../encoding/index.js'
import { sideTableMark } from '../encoding/msgpack/format.js'
import { MapKey } from '../encoding/msgpack/map-key.js'
import { capture, Encoded } from './encoded.js'
import { isMap, MapCursor } from './map-cursor.js'

/** The most that the protocol's own part of a message may take. */
export const maxFieldsBytes = 1024 * 1024

const longestNumberBytes = 9
const maxErrorLength = 16 * 1024

const source: MessageSource = {
  maxDepth: 16,
  regionAt() {
    throw new Error('a region cannot travel here')
  },
}

/** The protocol's own messages are MessagePack maps, whose unknown keys a receiver ignores. */
export function encodeFields(fields: object): Encoded {
  return capture(valueEncoding, fields, source.maxDepth)
}

/** Makes fields fit to go before a user's payload: their length as a u32, the map, and zeros up to a multiple of 8. */
export function asPrefix(fields: Encoded): Encoded {
  const prefix = new Encoded()
  const start = prefix.reserve(prefixBytesFor(fields.byteLength))
  fields.copyTo(prefix.memory, start + 4)
  return commitPrefix(prefix, start, start + 4 + fields.byteLength)
}

/** For a map that has been written from `start + 4` to `end`. */
export function commitPrefix(prefix: Encoded, start: number, end: number): Encoded {
  const { view, bytes } = prefix.memory
  const paddedEnd = start + prefixBytesFor(end - start - 4)
  view.setUint32(start, end - start - 4, true)
  for (let at = end; at < paddedEnd; at++) bytes[at] = 0
  prefix.commit(paddedEnd)
  return prefix
}

/**
 * A peer's fields, valid for as long as their frame is. Only those that are asked for are built, so unknown ones cost
 * no heap. Each accessor throws a protocol error unless the map is well formed and the field has the right type.
 */
export class Fields {
  private readonly memory: ByteView
  private readonly frameType: number
  /** A side table can only be read whole. */
  private readonly decoded: Record<string, unknown> | undefined

  private constructor(
    { memory, type }: Frame,
    private readonly start: number,
    private readonly end: number,
    maxBytes: number,
  ) {
    this.memory = memory
    this.frameType = type
    if (end - start > maxBytes) throw protocolError(`a frame of type ${type} is too long`)
    if (isMap(memory, start, end)) return
    const whole = start < end && memory.bytes[start] === sideTableMark && decodeField(memory, start, end)
    if (!isRecord(whole)) throw protocolError(`a frame of type ${type} holds no map`)
    this.decoded = whole
  }

  static of(frame: Frame): Fields {
    return new Fields(frame, frame.start, frame.end, maxFieldsBytes)
  }

  /** Reads what `asPrefix` wrote, and leaves the frame at the payload. */
  static takePrefix(frame: Frame, maxBytes = maxFieldsBytes): Fields {
    const length = frame.length < 4 ? Infinity : frame.memory.view.getUint32(frame.start, true)
    const start = frame.start + 4
    if (length > frame.length || prefixBytesFor(length) > frame.length) {
      throw protocolError('the fields of a message are longer than the message')
    }
    frame.start += prefixBytesFor(length)
    return new Fields(frame, start, start + length, maxBytes)
  }

  /** For a reader that takes all its fields in one pass. Undefined if they have a side table. */
  cursor(): MapCursor | undefined {
    return this.decoded === undefined ? new MapCursor(this.memory, this.start, this.end, source.maxDepth) : undefined
  }

  has(key: string): boolean {
    return this.decoded === undefined ? this.find(key) !== undefined : this.decoded[key] !== undefined
  }

  text(key: string): string {
    return this.get(key, (value) => typeof value === 'string')
  }

  integer(key: string, min = 0, max = Number.MAX_SAFE_INTEGER): number {
    const found = this.decoded === undefined ? this.find(key) : undefined
    return found === undefined ? checkIntegerField(key, this.decoded?.[key], min, max) : integerAt(found, key, min, max)
  }

  /** With `holdsOnlyText`, nothing is built unless it is a map or an array of strings. */
  get<T>(key: string, fits: (value: unknown) => value is T, holdsOnlyText = false): T {
    const found = this.decoded === undefined ? this.find(key) : undefined
    if (holdsOnlyText && found?.holdsOnlyText === false) throw wrongField(key)
    const value = narrowIntegers(
      found ? decodeField(this.memory, found.valueStart, found.valueEnd) : this.decoded?.[key],
    )
    if (!fits(value)) throw wrongField(key)
    return value
  }

  names(key: string): string[] {
    return this.get(key, (value) => Array.isArray(value) && value.every((name) => typeof name === 'string'), true)
  }

  malformed(cause: unknown): RpcError {
    if (cause instanceof RpcError) return cause
    return protocolError(`a frame of type ${this.frameType} is malformed (${messageOf(cause)})`)
  }

  /** It reads to the end, so that no part of a malformed map is used. Of a key that comes twice, the last counts. */
  private find(key: string): FoundField | undefined {
    const wanted = new MapKey(key)
    let found: FoundField | undefined
    try {
      for (const cursor = this.cursor() as MapCursor; cursor.next(); ) {
        if (!cursor.keyIs(wanted)) continue
        const { memory, valueStart, valueEnd, holdsOnlyText } = cursor
        found = { memory, valueStart, valueEnd, holdsOnlyText }
      }
    } catch (cause) {
      throw this.malformed(cause)
    }
    return found
  }
}

type FoundField = Pick<MapCursor, 'memory' | 'valueStart' | 'valueEnd' | 'holdsOnlyText'>

export function decodeField(memory: ByteView, start: number, end: number): unknown {
  try {
    return valueEncoding.decode(memory, start, end, false, source)
  } catch (cause) {
    throw protocolError(`its fields are malformed (${messageOf(cause)})`)
  }
}

export function integerAt({ memory, valueStart, valueEnd }: FoundField, key: string, min: number, max: number): number {
  if (valueEnd - valueStart > longestNumberBytes) throw wrongField(key)
  // Most timeouts are a uint 16.
  const isUint16 = valueEnd - valueStart === 3 && memory.view.getUint8(valueStart) === 0xcd
  const value = isUint16 ? memory.view.getUint16(valueStart + 1) : decodeField(memory, valueStart, valueEnd)
  return checkIntegerField(key, value, min, max)
}

export function wrongField(key: string): RpcError {
  return protocolError(`the field ${key} is missing or has the wrong type`)
}

/** The fields of an `error` or a `goodbye`. */
export function errorFields(code: Code, message: string, maxLength = maxErrorLength): object {
  return { code: codes.indexOf(code) + 1, message: message.slice(0, maxLength) }
}

export function readError(fields: Fields): RpcError {
  return new RpcError(codes[fields.integer('code') - 1] ?? 'UNKNOWN', fields.text('message').slice(0, maxErrorLength))
}

function checkIntegerField(key: string, given: unknown, min: number, max: number): number {
  const value = narrowIntegers(given)
  if (typeof value === 'number' && Number.isInteger(value) && value >= min && value <= max) return value
  throw wrongField(key)
}

/** A peer's MessagePack library may write any integer in 64 bits, which decodes as a bigint. */
function narrowIntegers(value: unknown): unknown {
  if (typeof value === 'bigint') return Number.isSafeInteger(Number(value)) ? Number(value) : value
  return Array.isArray(value) ? value.map(narrowIntegers) : value
}

function prefixBytesFor(fieldsBytes: number): number {
  return (4 + fieldsBytes + 7) & ~7
}
