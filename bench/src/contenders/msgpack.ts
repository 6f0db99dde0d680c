import { addExtension, Packr } from 'msgpackr'
import { asBytes } from '../load/payloads.js'

// MessagePack has no typed arrays. The copy aligns the floats. python/asyncio_peer.py has the same extension.
addExtension({
  Class: Float32Array,
  type: 1,
  pack: asBytes,
  unpack: (bytes) => new Float32Array(new Uint8Array(bytes).buffer),
})

/** Records are off: for messages that each stand alone they double the cost. */
export const msgpack = new Packr({ useRecords: false })
