// The fields before the input of a `call` or `oneway` frame.

import { type ByteView, type Frame, FrameType, keepShapeOf } from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'
import { checkMetadataSize, isMetadata } from '../messages/metadata.js'
import type { ReceivedOptions } from '../messages/received.js'
import { maxWindowBytes } from '../messages/sender.js'
import { checkInteger, encodeUserFields, takePrefixMap, writeFields, wrongField } from './fields.js'
import { capturePrefix, closePrefix, EncodedPrefix, mapOffset, type Prefix, paddingRoom } from './prefix.js'

/** Leaves the frame at the input. */
export function readCallPrefix(frame: Frame, maxBytes: number): ReceivedOptions {
  const { start } = frame
  const { timeoutMs, streamWindowBytes: windowBytes, metadata } = takePrefixMap(frame, maxBytes)
  if (metadata !== undefined && !isMetadata(metadata)) throw wrongField('metadata')
  // The sender of a one-way message counts it as delivered, so no deadline may end it here.
  const hasDeadline = timeoutMs !== undefined && frame.type !== FrameType.oneway
  return {
    timeoutMs: !hasDeadline ? 0 : Math.max(1, checkInteger('timeoutMs', timeoutMs)),
    streamWindowBytes:
      windowBytes === undefined ? undefined : checkInteger('streamWindowBytes', windowBytes, 1, maxWindowBytes),
    metadata,
    byteLength: frame.start - start,
  }
}

/** `timeoutMs` is the time that is left, so the two clocks need not agree. `metadata` is a checked copy that stays as it is. */
export function encodeCallPrefix(
  what: string,
  maxBytes: number,
  timeoutMs: number,
  streamWindowBytes: number | undefined,
  metadata: Metadata | undefined,
): Prefix {
  const fields: { timeoutMs?: number; streamWindowBytes?: number; metadata?: Metadata } = {}
  if (timeoutMs !== Infinity) fields.timeoutMs = Math.min(Math.ceil(timeoutMs), Number.MAX_SAFE_INTEGER)
  if (streamWindowBytes !== undefined) fields.streamWindowBytes = streamWindowBytes
  if (metadata !== undefined) fields.metadata = metadata
  const bound = boundOf(metadata)
  if (bound <= maxBytes) return new DirectPrefix(mapOffset + bound + paddingRoom, fields)
  const map = encodeUserFields(fields)
  checkMetadataSize(map.byteLength, maxBytes, what)
  return new EncodedPrefix(map)
}

/** The headers of both maps, the three keys and the two numbers. */
const fixedBytes = 64
/** The header of a key and that of its value. */
const entryBytes = 12
const maxBytesPerChar = 3

/** At least the size of the encoded fields. */
function boundOf(metadata: Metadata | undefined): number {
  let bound = fixedBytes
  for (const key in metadata) bound += entryBytes + maxBytesPerChar * (key.length + (metadata[key]?.length ?? 0))
  return bound
}

/** Fields that are surely within the limit, and so are encoded only once their place in the frame is known. */
class DirectPrefix implements Prefix {
  constructor(
    readonly maxBytes: number,
    private readonly fields: object,
  ) {}

  measure(): number {
    return capturePrefix(this).length
  }

  write(memory: ByteView, start: number): number {
    return closePrefix(memory, start, writeFields(this.fields, memory, start + mapOffset))
  }
}
keepShapeOf(DirectPrefix)
