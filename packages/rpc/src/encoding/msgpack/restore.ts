import type { ByteView } from '@rdma-rpc/core'
import { copyBytes, paddingAfter, takeArray, takeBytes } from '../binary.js'
import { type MessageSource, regionReferenceBytes } from '../encoding.js'
import { malformed } from '../faults.js'
import { Kind, maxObjects, sideAlignment, typedArrayNames, typedArrays } from './format.js'

const misfit = () => malformed('its side table does not fit its body')

/** Applies a side table to a body. Both come from the peer, so neither is trusted. */
export class Restorer {
  private objects = 0

  /** The message lies between `start` and `end`, and its MessagePack ends at `at`. */
  constructor(
    private readonly memory: ByteView,
    private readonly start: number,
    private at: number,
    private readonly end: number,
    private readonly owned: boolean,
    private readonly source: MessageSource,
  ) {}

  restore(body: unknown, patch: unknown): unknown {
    const value = this.apply(body, patch)
    if (this.at !== this.end) throw malformed('bytes follow the value')
    return value
  }

  private apply(plain: unknown, patch: unknown): unknown {
    if (++this.objects > maxObjects) throw malformed('it holds too many values')
    if (typeof patch === 'number') return this.leaf(plain, patch)
    if (!Array.isArray(patch) || patch.length % 2 === 0) throw misfit()
    for (let index = 1; index < patch.length; index += 2) {
      const key: unknown = patch[index]
      if (!hasChild(plain, key)) throw misfit()
      plain[key as string] = this.apply(plain[key as string], patch[index + 1])
    }
    return patch[0] === Kind.asItIs ? plain : container(plain, patch[0])
  }

  private leaf(plain: unknown, kind: number): unknown {
    if (kind === Kind.undefined && plain === null) return undefined
    if (kind === Kind.negativeZero && plain === null) return -0
    if (kind === Kind.bigint && typeof plain === 'string') return parseBigInt(plain)
    if (typeof plain !== 'number') throw misfit()
    if (kind === Kind.date) return new Date(plain)
    const start = this.at + paddingAfter(this.at - this.start, sideAlignment)
    if (!Number.isInteger(plain) || plain < 0 || plain > this.end - start) throw misfit()
    this.at = start + plain
    return this.binary(kind, start, this.at)
  }

  private binary(kind: number, start: number, end: number): unknown {
    const { memory, owned } = this
    const length = end - start
    if (kind === Kind.region && length === regionReferenceBytes) return this.source.regionAt(memory, start)
    if (kind === Kind.utf16 && length % 2 === 0) return memory.bytes.toString('utf16le', start, end)
    if (kind === Kind.arrayBuffer) return copyBytes(memory, start, end).buffer
    if (kind === Kind.buffer || kind === Kind.dataView) {
      const { buffer, byteOffset } = takeBytes(memory, start, end, owned)
      return kind === Kind.buffer ? Buffer.from(buffer, byteOffset, length) : new DataView(buffer, byteOffset, length)
    }
    const array = typedArrays[kind - Kind.firstTypedArray]
    if (array && length % array.BYTES_PER_ELEMENT === 0) return takeArray(array, memory, start, end, owned)
    const name = typedArrayNames[kind - Kind.firstTypedArray]
    throw name && !array ? malformed(`it holds a ${name}, which this version of Node lacks`) : misfit()
  }
}

/** Only an own member of plain data counts, so that a patch reaches neither a prototype nor the inside of a region. */
function hasChild(plain: unknown, key: unknown): plain is Record<string, unknown> {
  if (typeof plain !== 'object' || plain === null) return false
  if (Array.isArray(plain)) return typeof key === 'number' && Object.hasOwn(plain, key)
  return typeof key === 'string' && Object.getPrototypeOf(plain) === Object.prototype && Object.hasOwn(plain, key)
}

function container(items: unknown, kind: unknown): object {
  if (!Array.isArray(items)) throw misfit()
  if (kind === Kind.set) return new Set(items)
  if (items.length % 2 !== 0) throw misfit()
  if (kind === Kind.map) {
    const map = new Map<unknown, unknown>()
    for (let index = 0; index < items.length; index += 2) map.set(items[index], items[index + 1])
    return map
  }
  if (kind !== Kind.object && kind !== Kind.bareObject) throw misfit()
  const object = kind === Kind.object ? {} : Object.create(null)
  for (let index = 0; index < items.length; index += 2) {
    const key: unknown = items[index]
    if (typeof key !== 'string') throw misfit()
    // Defined, not assigned, so that `__proto__` stays data.
    Object.defineProperty(object, key, {
      value: items[index + 1],
      enumerable: true,
      writable: true,
      configurable: true,
    })
  }
  return object
}

function parseBigInt(hex: string): bigint {
  const negative = hex.startsWith('-')
  const digits = negative ? hex.slice(1) : hex
  if (digits === '' || /[^0-9a-f]/.test(digits)) throw misfit()
  return negative ? -BigInt(`0x${digits}`) : BigInt(`0x${digits}`)
}
