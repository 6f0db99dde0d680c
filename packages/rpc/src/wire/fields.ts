import { type Code, codes, type Frame, isRecord, messageOf, protocolError, RpcError } from '@rdma-rpc/core'
import { Packr } from 'msgpackr/index-no-eval'
import type { Metadata } from '../api/calls.js'
import { HeadReader } from '../encoding/head-reader.js'
import { type HeadWriter, type Write, writeMessage } from '../encoding/head-writer.js'
import { destinationOf, noRegions } from '../encoding/index.js'
import { readWholeValue, writeWholeValue } from '../encoding/msgpack/value-encoding.js'
import { Encoded } from '../messages/encoded.js'
import { isMetadata } from '../messages/metadata.js'

/** The most that the protocol's own part of a message may take. */
export const maxFieldsBytes = 1024 * 1024

/** Fields are read before a peer is authenticated, so they may take little heap. Each exposed region needs an object. */
const maxFieldsObjects = 2 ** 16 + 16
const maxDepth = 16
const maxErrorLength = 16 * 1024

const source = { maxDepth, regionAt: noRegions }
const destination = destinationOf(maxDepth)
const packr = new Packr({ useRecords: false, variableMapSize: true, structuredClone: false })
const writePlain: Write = (writer, fields) => writer.append(packr.pack(fields))

/**
 * The protocol's own messages are maps, whose unknown keys a receiver ignores. msgpackr writes them without any of our
 * extensions, so that a peer of any version can read why it was refused.
 */
export function encodeFields(fields: object): Encoded {
  return writeMessage(writePlain, fields, destination, Encoded.of)
}

/** For fields with metadata or a schema, whose every string and byte array must arrive as it is. */
export function encodeUserFields(fields: object): Encoded {
  return writeMessage(writeWholeValue, fields, destination, Encoded.of)
}

// The fields before a payload are its prefix: their length as a u32, their map, and zeros up to a multiple of 8.
const mapOffset = 4
const prefixBytesFor = (mapBytes: number): number => (mapOffset + mapBytes + 7) & ~7

/** Begins a message. Returns the length of the map. */
export function writePrefix(writer: HeadWriter, fields: unknown, write = writeWholeValue): number {
  writer.advance(mapOffset)
  writer.add(write, fields, destination)
  const mapBytes = writer.payloadBytes
  const mapEnd = writer.room(8)
  writer.view.setUint32(0, mapBytes, true)
  writer.view.setFloat64(mapEnd, 0)
  writer.at = prefixBytesFor(mapBytes)
  return mapBytes
}

/** The body of an `error` frame without data. */
export function encodeRefusal({ code, message }: RpcError): Encoded {
  const write: Write = (writer, fields) => writePrefix(writer, fields, writePlain)
  return writeMessage(write, errorFields(code, message), destination, Encoded.of)
}

/** Reads the fields before a payload, and leaves the frame at the payload. */
export function takePrefixMap(frame: Frame, maxBytes: number): Record<string, unknown> {
  const { start, length } = frame
  const mapBytes = length < mapOffset ? -1 : frame.memory.view.getUint32(start, true)
  if (mapBytes < 0 || mapBytes > length || prefixBytesFor(mapBytes) > length) {
    throw protocolError('the fields of a message are longer than the message')
  }
  frame.start = start + prefixBytesFor(mapBytes)
  return readMap(frame, start + mapOffset, mapBytes, maxBytes)
}

function readMap({ memory, type }: Frame, start: number, bytes: number, maxBytes: number): Record<string, unknown> {
  if (bytes > maxBytes) throw protocolError(`a frame of type ${type} is too long`)
  const reader = new HeadReader(memory, start, start + bytes, source)
  reader.objectsLeft = maxFieldsObjects
  let map: unknown
  try {
    map = reader.finish(readWholeValue)
  } catch (cause) {
    throw protocolError(`a frame of type ${type} is malformed (${messageOf(cause)})`)
  }
  if (!isRecord(map)) throw protocolError(`a frame of type ${type} holds no map`)
  return map
}

/** A peer's fields. Each accessor throws a protocol error unless the field has the right type. */
export class Fields {
  constructor(private readonly map: Record<string, unknown>) {}

  static of(frame: Frame): Fields {
    return new Fields(readMap(frame, frame.start, frame.length, maxFieldsBytes))
  }

  /** Leaves the frame at the payload. */
  static takePrefix(frame: Frame): Fields {
    return new Fields(takePrefixMap(frame, maxFieldsBytes))
  }

  has(key: string): boolean {
    return this.map[key] !== undefined
  }

  text(key: string): string {
    return this.get(key, (value) => typeof value === 'string')
  }

  integer(key: string, min?: number, max?: number): number {
    return checkInteger(key, this.map[key], min, max)
  }

  names(key: string): string[] {
    return this.get(key, (value) => Array.isArray(value) && value.every((name) => typeof name === 'string'))
  }

  get<T>(key: string, fits: (value: unknown) => value is T): T {
    const value = this.map[key]
    if (!fits(value)) throw wrongField(key)
    return value
  }
}

export function checkInteger(key: string, value: unknown, min = 0, max = Number.MAX_SAFE_INTEGER): number {
  if (typeof value === 'number' && Number.isInteger(value) && value >= min && value <= max) return value
  throw wrongField(key)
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

export function readMetadata(fields: Fields, key: string): Metadata {
  return fields.get(key, isMetadata)
}
