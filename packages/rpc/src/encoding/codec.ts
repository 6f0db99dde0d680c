import { types } from 'node:util'
import { ByteView, invalid, refuseSurplus, toRpcError } from '@rdma-rpc/core'
import { rangeOf } from './binary.js'
import { bytesEncoding } from './bytes.js'
import { destinationOf, noRegions } from './context.js'
import type { Encoding } from './encoding.js'
import { describeValue } from './faults.js'
import { HeadReader } from './head-reader.js'
import { writeMessage } from './head-writer.js'

/**
 * A user's own encoding, such as protobuf. `decode` owns its bytes. Peers must agree on `id`.
 * A sender passes an `In`, and its receiver gets an `Out`.
 */
export interface Codec<In, Out = In> {
  readonly id: string
  encode(value: In): Uint8Array
  decode(bytes: Uint8Array): Out
}

const builtIn = new WeakMap<object, Encoding>()
/** Outside a call, values nest as deeply as an endpoint's may by default. */
const standalone = { ...destinationOf(128), regionAt: noRegions }

/** The public face of one of our encodings. Calls bypass it and use the encoding itself. */
export function codecOf<T>(encoding: Encoding): Codec<T> {
  const codec = Object.freeze({
    id: encoding.id,
    encode(value: T): Uint8Array {
      return writeMessage(encoding.write, value, standalone, ({ memory, at }) => rangeOf(memory, 0, at).slice())
    },
    decode(bytes: Uint8Array): T {
      if (!types.isUint8Array(bytes)) throw invalid(`decode takes a Uint8Array, not ${describeValue(bytes)}.`)
      return new HeadReader(new ByteView(bytes), 0, bytes.length, standalone).finish(encoding.read) as T
    },
  })
  builtIn.set(codec, encoding)
  return codec
}

const bytesCodec = codecOf<Uint8Array>(bytesEncoding)

/** Raw bytes, with nothing added on the wire. They arrive as a Uint8Array. */
export function bytes(...surplus: []): Codec<Uint8Array> {
  refuseSurplus('bytes()', surplus, 'To bound its size, give maxMessageBytes to the endpoint')
  return bytesCodec
}

export function builtInEncodingOf(candidate: unknown): Encoding | undefined {
  return builtIn.get(candidate as object)
}

export function encodingOf(codec: Codec<unknown>): Encoding {
  return builtIn.get(codec) ?? userEncoding(codec)
}

function userEncoding(codec: Codec<unknown>): Encoding {
  const name = `The codec ${JSON.stringify(codec.id)}`
  return {
    // The prefix keeps a user's id from ever matching one of ours.
    id: `codec:${codec.id}`,
    runsUserCode: true,
    write(writer, value) {
      let encoded: unknown
      try {
        encoded = codec.encode(value)
      } catch (thrown) {
        throw toRpcError(thrown, 'INVALID_ARGUMENT', `${name} could not encode the value`)
      }
      if (!types.isUint8Array(encoded)) {
        throw invalid(`${name} must encode to a Uint8Array, not ${describeValue(encoded)}.`)
      }
      bytesEncoding.write(writer, encoded)
    },
    read: (reader) => codec.decode(bytesEncoding.read(reader)),
  }
}
