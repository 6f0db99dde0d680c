import type { ByteView } from '@rdma-rpc/core'
import { Packr, RESERVE_START_SPACE, RESET_BUFFER_MODE } from 'msgpackr/index-no-eval'
import { allowance } from '../allowance.js'
import { BinaryReader } from '../binary-section.js'
import type { Encoding, MessageSource } from '../encoding.js'
import { cutShort, malformed } from '../faults.js'
import { sideHeaderBytes, sideTableMark } from './format.js'
import { readPlain } from './reader.js'
import { Restorer } from './restore.js'
import { writeSmall } from './small-writer.js'
import { type SplitValue, split } from './split.js'

const packr = new Packr({ useRecords: false, variableMapSize: true, structuredClone: false })

/** MessagePack, with a side table for what MessagePack cannot hold. docs/protocol/encodings.md has the format. */
export const valueEncoding: Encoding = {
  id: 'msgpack',

  encode(value, sink) {
    if (value === undefined) sink.commit(sink.reserve(0))
    else if (!writeSmall(value, sink)) {
      const parted = split(value, sink)
      parted.binaries.commit([packHead(parted)], sink)
    }
  },

  decode(memory, start, end, source) {
    if (start === end) return undefined
    allowance.reset(end - start)
    return readValue(memory, start, end, source, source.maxDepth)
  },
}

/** All that comes before the binaries. It lies in msgpackr's own buffer, so copy it before any other code runs. */
export function packHead({ body, patch }: Pick<SplitValue, 'body' | 'patch'>): Buffer {
  if (patch === undefined) return packr.pack(body, RESET_BUFFER_MODE)
  const head = packr.pack([body, patch], RESET_BUFFER_MODE | RESERVE_START_SPACE | sideHeaderBytes)
  head.writeUInt32LE(sideTableMark, 0)
  head.writeUInt32LE(head.length - sideHeaderBytes, 4)
  return head
}

export function readValue(
  memory: ByteView,
  start: number,
  end: number,
  source: MessageSource,
  maxDepth: number,
): unknown {
  if (memory.bytes[start] !== sideTableMark) return readPlain(memory, start, end, maxDepth)
  const bodyStart = start + sideHeaderBytes
  if (bodyStart > end) throw cutShort()
  if (memory.view.getUint32(start, true) !== sideTableMark) throw malformed('its header is of an unknown version')
  const bodyEnd = bodyStart + memory.view.getUint32(start + 4, true)
  if (bodyEnd > end) throw cutShort()
  const pair = readPlain(memory, bodyStart, bodyEnd, maxDepth + 1)
  if (!Array.isArray(pair) || pair.length !== 2) throw malformed('it lacks its side table')
  const binaries = new BinaryReader(memory, start, bodyEnd, end, source)
  return new Restorer(binaries).restore(pair[0], pair[1])
}
