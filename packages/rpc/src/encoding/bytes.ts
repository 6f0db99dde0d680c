import { types } from 'node:util'
import { refuseSurplus } from '@rdma-rpc/core'
import { detachedAdvice, isDetached } from './binary.js'
import { type Codec, codecOf } from './codec.js'
import { cannotSend, describeValue } from './faults.js'
import { readWhole, writeWhole } from './whole-bytes.js'

const bytesCodec = codecOf<Uint8Array>({
  id: 'bytes',
  encode(value, sink) {
    if (!types.isUint8Array(value)) {
      throw cannotSend([], `bytes() takes a Uint8Array or a Buffer, not ${describeValue(value)}.`)
    }
    if (value.length === 0 && isDetached(value.buffer)) throw cannotSend([], detachedAdvice)
    writeWhole(value, sink)
  },
  decode: readWhole,
})

/** Raw bytes, with nothing added on the wire. They arrive as a Uint8Array. */
export function bytes(...surplus: []): Codec<Uint8Array> {
  refuseSurplus('bytes()', surplus, 'To bound its size, give maxMessageBytes to the endpoint')
  return bytesCodec
}
