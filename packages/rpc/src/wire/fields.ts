import { type Frame, isRecord, messageOf, protocolError } from '@rdma-rpc/core'
import type { MessageSource } from '../encoding/encoding.js'
import { valueEncoding } from '../encoding/index.js'
import { capture, type Encoded } from './encoded.js'

/** The most that the protocol's own part of a message may take. */
export const maxFieldsBytes = 1024 * 1024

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

/** Puts fields before a user's payload: their length as a u32, the map, and zeros up to a multiple of 8. */
export function prefixFields(fields: Encoded, body: Encoded): Encoded {
  const prefix = Buffer.allocUnsafe(padded(4 + fields.byteLength))
  let at = prefix.writeUInt32LE(fields.byteLength)
  for (const part of fields.parts) {
    prefix.set(part, at)
    at += part.byteLength
  }
  while (at < prefix.length) prefix[at++] = 0
  return { parts: [prefix, ...body.parts], byteLength: prefix.length + body.byteLength, home: body.home }
}

/** A peer's fields. Each accessor throws a protocol error unless the field has the right type. */
export class Fields {
  private readonly values: Record<string, unknown>

  private constructor(frame: Frame, start: number, end: number, maxBytes: number) {
    if (end - start > maxBytes) throw protocolError(`a frame of type ${frame.type} is too long`)
    let values: unknown
    try {
      values = valueEncoding.decode(frame.memory, start, end, false, source)
    } catch (error) {
      throw protocolError(`a frame of type ${frame.type} is malformed (${messageOf(error)})`)
    }
    if (!isRecord(values)) throw protocolError(`a frame of type ${frame.type} holds no map`)
    this.values = values
  }

  static of(frame: Frame): Fields {
    return new Fields(frame, frame.start, frame.end, maxFieldsBytes)
  }

  /** Reads what `prefixFields` wrote, and leaves the frame at the payload. */
  static takePrefix(frame: Frame, maxBytes = maxFieldsBytes): Fields {
    const length = frame.length < 4 ? Infinity : frame.memory.view.getUint32(frame.start, true)
    if (padded(4 + length) > frame.length) throw protocolError('the fields of a message are longer than the message')
    const fields = new Fields(frame, frame.start + 4, frame.start + 4 + length, maxBytes)
    frame.start += padded(4 + length)
    return fields
  }

  has(key: string): boolean {
    return this.values[key] !== undefined
  }

  text(key: string): string {
    return this.get(key, (value) => typeof value === 'string')
  }

  integer(key: string, min = 0, max = Number.MAX_SAFE_INTEGER): number {
    return this.get(key, (value): value is number => {
      return typeof value === 'number' && Number.isInteger(value) && value >= min && value <= max
    })
  }

  get<T>(key: string, fits: (value: unknown) => value is T): T {
    const value = narrowIntegers(this.values[key])
    if (!fits(value)) throw protocolError(`the field ${key} is missing or has the wrong type`)
    return value
  }
}

/** A peer's MessagePack library may write any integer in 64 bits, which decodes as a bigint. */
function narrowIntegers(value: unknown): unknown {
  if (typeof value === 'bigint') return Number.isSafeInteger(Number(value)) ? Number(value) : value
  return Array.isArray(value) ? value.map(narrowIntegers) : value
}

function padded(bytes: number): number {
  return Math.ceil(bytes / 8) * 8
}
