import { ByteView } from '@rdma-rpc/core'
import { Packr, RESET_BUFFER_MODE } from 'msgpackr'
import { commitPieces, paddingAfter, rangeOf } from '../binary.js'
import type { Encoding, MessageSink, MessageSource } from '../encoding.js'
import { malformed } from '../faults.js'
import { checkBody, cutShort } from './check-body.js'
import { sideAlignment, sideHeaderBytes, sideTableMark, smallMessageBytes } from './format.js'
import { Restorer } from './restore.js'
import { readSmall } from './small-reader.js'
import { writeSmall, writeSmallSplit } from './small-writer.js'
import { type SplitValue, split } from './split.js'

const packr = new Packr({ useRecords: false, mapsAsObjects: true, variableMapSize: true, structuredClone: false })
const paddings = Array.from({ length: sideAlignment }, (_, length) => new Uint8Array(length))

/** MessagePack, with a side table for what MessagePack cannot hold. docs/protocol/encodings.md has the format. */
export const valueEncoding: Encoding = {
  id: 'msgpack',

  encode(value, sink) {
    if (value === undefined) sink.commit(sink.reserve(0))
    else if (!writeSmall(value, sink)) {
      const parted = split(value, sink)
      if (parted.patch === undefined || !writeSmallSplit(parted, sink)) writeSplit(parted, sink)
    }
  },

  decode(memory, start, end, owned, source) {
    if (start === end) return undefined
    if (memory.bytes[start] === sideTableMark) return readWithSideTable(memory, start, end, owned, source)
    return readPlain(memory, start, end, owned, source.maxDepth)
  },
}

/** Everything that the direct writer declines. */
export function writeSplit({ body, patch, binaries }: SplitValue, sink: MessageSink): void {
  if (patch === undefined) {
    commitPieces(sink, [pack(body, 0)])
    return
  }
  const head = pack([body, patch], sideHeaderBytes)
  head.writeUInt32LE(sideTableMark, 0)
  head.writeUInt32LE(head.length - sideHeaderBytes, 4)
  const pieces: Uint8Array[] = [head]
  let length = head.length
  for (const binary of binaries) {
    const padding = paddingAfter(length, sideAlignment)
    if (padding > 0) pieces.push(paddings[padding] as Uint8Array)
    pieces.push(binary)
    length += padding + binary.length
  }
  commitPieces(sink, pieces)
}

// msgpackr's output buffer is shared with the user's own msgpackr, so the bytes are copied and the room given back.
function pack(plain: unknown, headerBytes: number): Buffer {
  const packed = packr.pack(plain, RESET_BUFFER_MODE)
  const copy = Buffer.allocUnsafe(headerBytes + packed.length)
  copy.set(packed, headerBytes)
  return copy
}

function readPlain(memory: ByteView, start: number, end: number, owned: boolean, maxDepth: number): unknown {
  if (end - start <= smallMessageBytes) return readSmall(memory, start, end, maxDepth)
  return unpackChecked(memory, start, end, owned, maxDepth)
}

/** Plain MessagePack of any size. */
export function unpackChecked(memory: ByteView, start: number, end: number, owned: boolean, maxDepth: number): unknown {
  const range = rangeOf(memory, start, end)
  // A peer can change shared memory after the check, so msgpackr reads only bytes that are ours.
  const body = new ByteView(owned ? range : Buffer.from(range))
  if (checkBody(body, 0, range.length, maxDepth) !== range.length) throw malformed('bytes follow the value')
  return packr.unpack(body.bytes)
}

function readWithSideTable(memory: ByteView, start: number, end: number, owned: boolean, source: MessageSource) {
  const bodyStart = start + sideHeaderBytes
  if (bodyStart > end) throw cutShort()
  if (memory.view.getUint32(start, true) !== sideTableMark) throw malformed('its header is of an unknown version')
  const bodyEnd = bodyStart + memory.view.getUint32(start + 4, true)
  if (bodyEnd > end) throw cutShort()
  const pair = readPlain(memory, bodyStart, bodyEnd, owned, source.maxDepth + 1)
  if (!Array.isArray(pair) || pair.length !== 2) throw malformed('it lacks its side table')
  return new Restorer(memory, start, bodyEnd, end, owned, source).restore(pair[0], pair[1])
}
