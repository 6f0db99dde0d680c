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
import { type MessageSource, noAttachment, valueEncoding } from '../encoding/index.js'
import { sideTableMark } from '../encoding/msgpack/format.js'
import { Encoded } from './encoded.js'
import { isMap, MapCursor } from './map-cursor.js'
import { mapOffset, prefixBytesFor } from './prefix.js'

/** The most that the protocol's own part of a message may take. */
export const maxFieldsBytes = 1024 * 1024

const longestNumberBytes = 9
const maxErrorLength = 16 * 1024

const source: MessageSource = {
  maxDepth: 16,
  regionAt() {
    throw new Error('a region cannot travel here')
  },
  attachmentCount: 0,
  takeAttachment: noAttachment,
}

/** The protocol's own messages are MessagePack maps, whose unknown keys a receiver ignores. */
export function encodeFields(fields: object): Encoded {
  const encoded = new Encoded(source.maxDepth)
  valueEncoding.encode(fields, encoded)
  return encoded
}

/** Leaves the frame at its payload, and returns where the map of its prefix ends. */
export function skipPrefix(frame: Frame, maxBytes: number): number {
  const { start, length } = frame
  const mapBytes = length < mapOffset ? -1 : frame.memory.view.getUint32(start, true)
  if (mapBytes < 0 || mapBytes > length || prefixBytesFor(mapBytes) > length) {
    throw protocolError('the fields of a message are longer than the message')
  }
  if (mapBytes > maxBytes) throw tooLong(frame)
  frame.start = start + prefixBytesFor(mapBytes)
  return start + mapOffset + mapBytes
}

function tooLong({ type }: Frame): RpcError {
  return protocolError(`a frame of type ${type} is too long`)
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

  constructor(
    { memory, type }: Frame,
    private readonly start: number,
    private readonly end: number,
  ) {
    this.memory = memory
    this.frameType = type
    if (isMap(memory, start, end)) return
    const whole = start < end && memory.bytes[start] === sideTableMark && decodeField(memory, start, end)
    if (!isRecord(whole)) throw protocolError(`a frame of type ${type} holds no map`)
    this.decoded = whole
  }

  static of(frame: Frame): Fields {
    if (frame.length > maxFieldsBytes) throw tooLong(frame)
    return new Fields(frame, frame.start, frame.end)
  }

  /** Leaves the frame at the payload. */
  static takePrefix(frame: Frame): Fields {
    const start = frame.start + mapOffset
    return new Fields(frame, start, skipPrefix(frame, maxFieldsBytes))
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

  /** Where a map of nothing but strings lies, for a reader that decodes it later. Undefined for any other value. */
  findTextMap(key: string): FoundField | undefined {
    const found = this.decoded === undefined ? this.find(key) : undefined
    return found?.holdsOnlyText && isMap(this.memory, found.valueStart, found.valueEnd) ? found : undefined
  }

  names(key: string): string[] {
    return this.get(key, (value) => Array.isArray(value) && value.every((name) => typeof name === 'string'), true)
  }

  /** It reads to the end, so that no part of a malformed map is used. Of a key that comes twice, the last counts. */
  private find(key: string): FoundField | undefined {
    let found: FoundField | undefined
    try {
      for (const cursor = new MapCursor(this.memory, this.start, this.end, source.maxDepth); cursor.next(); ) {
        if (!cursor.keyIs(key)) continue
        const { memory, valueStart, valueEnd, holdsOnlyText } = cursor
        found = { memory, valueStart, valueEnd, holdsOnlyText }
      }
    } catch (cause) {
      throw protocolError(`a frame of type ${this.frameType} is malformed (${messageOf(cause)})`)
    }
    return found
  }
}

type FoundField = Pick<MapCursor, 'memory' | 'valueStart' | 'valueEnd' | 'holdsOnlyText'>

export function decodeField(memory: ByteView, start: number, end: number): unknown {
  try {
    return valueEncoding.decode(memory, start, end, source)
  } catch (cause) {
    throw protocolError(`its fields are malformed (${messageOf(cause)})`)
  }
}

function integerAt({ memory, valueStart, valueEnd }: FoundField, key: string, min: number, max: number): number {
  if (valueEnd - valueStart > longestNumberBytes) throw wrongField(key)
  return checkIntegerField(key, decodeField(memory, valueStart, valueEnd), min, max)
}

function wrongField(key: string): RpcError {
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
