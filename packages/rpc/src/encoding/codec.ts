import { types } from 'node:util'
import { ByteView, invalid, noMemory, toRpcError } from '@rdma-rpc/core'
import { detachedAdvice, isDetached } from './binary.js'
import { type Encoding, type MessageSink, noRegions, plainSource } from './encoding.js'
import { describeValue } from './faults.js'
import { readWhole, writeWhole } from './whole-bytes.js'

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

/** The public face of one of our encodings. Calls bypass it and use the encoding itself. */
export function codecOf<T>(encoding: Encoding): Codec<T> {
  const codec = Object.freeze({
    id: encoding.id,
    encode(value: T): Uint8Array {
      const sink = new StandaloneSink()
      encoding.encode(value, sink)
      return sink.message
    },
    decode(bytes: Uint8Array): T {
      if (!types.isUint8Array(bytes)) throw invalid(`decode takes a Uint8Array, not ${describeValue(bytes)}.`)
      return encoding.decode(new ByteView(bytes), 0, bytes.length, standaloneSource) as T
    },
  })
  builtIn.set(codec, encoding)
  return codec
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
    encode(value, sink) {
      let encoded: unknown
      try {
        encoded = codec.encode(value)
      } catch (thrown) {
        throw toRpcError(thrown, 'INVALID_ARGUMENT', `${name} could not encode the value`)
      }
      if (!types.isUint8Array(encoded)) {
        throw invalid(`${name} must encode to a Uint8Array, not ${describeValue(encoded)}.`)
      }
      if (encoded.length === 0 && isDetached(encoded.buffer)) {
        throw invalid(`${name} returned an array that cannot be read: ${detachedAdvice}`)
      }
      writeWhole(encoded, sink)
    },
    decode: (memory, start, end, source) => codec.decode(readWhole(memory, start, end, source)),
  }
}

/** As an endpoint's by default. */
const maxDepth = 128

const standaloneSource = plainSource(maxDepth)

class StandaloneSink implements MessageSink {
  readonly maxDepth = maxDepth
  readonly leastAttachmentBytes = Infinity
  readonly maxBytes = Infinity
  readonly referTo = noRegions
  memory = noMemory
  message: Uint8Array = noMemory.bytes

  reserve(bytes: number): number {
    this.memory = new ByteView(Buffer.allocUnsafeSlow(bytes))
    return 0
  }

  commit(end: number): void {
    this.message = new Uint8Array(this.memory.bytes.buffer, 0, end)
  }

  write(head: Uint8Array): void {
    this.message = new Uint8Array(head)
  }
}
