import { RpcError } from '@rdma-rpc/core'
import { codecOf } from '../encoding/codec.js'
import { type Encoding, valueEncoding } from '../encoding/index.js'
import { type Encoded, withoutSpans } from '../messages/encoded.js'
import type { ItemSender } from './item-sender.js'

const snapshotCodec = codecOf(valueEncoding)

/** A published message, in the forms that its subscribers need. The publisher may change its object afterwards. */
export class Publication<T> {
  private readonly encodings: Encoding[] = []
  private readonly bodies: Encoded[] = []
  private snapshot: Uint8Array | undefined = undefined

  /** During `publish`: encodes the message for a call, once for all calls with the same encoding. */
  encode(message: T, sender: ItemSender): Encoded {
    const known = this.bodyFor(sender)
    if (known !== undefined) return known
    const body = withoutSpans(sender.encode(message))
    this.encodings.push(sender.encoding)
    this.bodies.push(body)
    return body
  }

  /** During `publish`: keeps the message for subscribers that feed no call. Throws if `value()` cannot carry it. */
  takeSnapshot(message: T): void {
    try {
      this.snapshot ??= snapshotCodec.encode(message)
    } catch (cause) {
      if (!(cause instanceof RpcError)) throw cause
      const why = 'a subscription that no handler has returned gets a copy, as value() would make it'
      throw new RpcError(cause.code, `Cannot publish the message: ${why}. ${cause.message}`, { cause })
    }
  }

  copy(): T {
    return snapshotCodec.decode(this.snapshot as Uint8Array) as T
  }

  /** A subscription that began to feed its call after `publish` has only the snapshot. */
  encodedFor(sender: ItemSender): Encoded {
    return this.bodyFor(sender) ?? this.encode(this.copy(), sender)
  }

  private bodyFor({ encoding }: ItemSender): Encoded | undefined {
    return this.bodies[this.encodings.indexOf(encoding)]
  }
}
