import { maxObjects, tooManyValues } from '../allowance.js'
import type { BinaryReader } from '../binary-section.js'
import { malformed } from '../faults.js'
import { RecordBuilder } from '../record-builder.js'
import { checkSpread } from './collisions.js'
import { Kind, sideAlignment, typedArrayNames, typedArrays } from './format.js'
import { rowsOf } from './table.js'

const misfit = () => malformed('its side table does not fit its body')

/** V8 holds no bigint of more than 2^30 bits. */
const maxBigIntDigits = 2 ** 28

/** Applies a side table to a body. Both come from the peer, so neither is trusted. */
export class Restorer {
  private objects = 0

  constructor(private readonly binaries: BinaryReader) {}

  restore(body: unknown, patch: unknown): unknown {
    const value = this.apply(body, patch)
    this.binaries.finish()
    return value
  }

  private count(objects: number): void {
    this.objects += objects
    if (this.objects > maxObjects) throw tooManyValues()
  }

  private apply(plain: unknown, patch: unknown): unknown {
    this.count(1)
    if (typeof patch === 'number') return this.leaf(plain, patch)
    if (!Array.isArray(patch) || patch.length % 2 === 0) throw misfit()
    for (let index = 1; index < patch.length; index += 2) {
      const key: unknown = patch[index]
      if (!hasChild(plain, key)) throw misfit()
      plain[key as string] = this.apply(plain[key as string], patch[index + 1])
    }
    if (patch[0] === Kind.table) return rowsOf(plain, (rows) => this.count(rows))
    return patch[0] === Kind.asItIs ? plain : this.container(plain, patch[0])
  }

  private leaf(plain: unknown, kind: number): unknown {
    if (kind === Kind.undefined && plain === null) return undefined
    if (kind === Kind.negativeZero && plain === null) return -0
    if (kind === Kind.bigint && typeof plain === 'string') return parseBigInt(plain)
    if (typeof plain !== 'number') throw misfit()
    return kind === Kind.date ? new Date(plain) : this.binary(kind, plain)
  }

  private binary(kind: number, length: number): unknown {
    const { binaries } = this
    if (kind === Kind.region) return binaries.region(length, sideAlignment)
    if (kind === Kind.span) return binaries.block(length)
    if (kind === Kind.utf16) return binaries.utf16(length, sideAlignment)
    if (kind === Kind.arrayBuffer) return binaries.arrayBuffer(length, sideAlignment)
    if (kind === Kind.buffer || kind === Kind.dataView) {
      const { buffer, byteOffset } = binaries.bytes(length, sideAlignment)
      return kind === Kind.buffer ? Buffer.from(buffer, byteOffset, length) : new DataView(buffer, byteOffset, length)
    }
    if (kind === Kind.firstTypedArray) return binaries.bytes(length, sideAlignment)
    const array = typedArrays[kind - Kind.firstTypedArray]
    if (array) return binaries.array(array, length, sideAlignment)
    const name = typedArrayNames[kind - Kind.firstTypedArray]
    throw name ? malformed(`it holds a ${name}, which this version of Node lacks`) : misfit()
  }

  private container(items: unknown, kind: unknown): object {
    if (!Array.isArray(items)) throw misfit()
    if (kind === Kind.set) {
      checkSpread(items, 1)
      return new Set(items)
    }
    if (items.length % 2 !== 0) throw misfit()
    if (kind === Kind.map) {
      checkSpread(items, 2)
      const map = new Map<unknown, unknown>()
      for (let index = 0; index < items.length; index += 2) map.set(items[index], items[index + 1])
      return map
    }
    if (kind !== Kind.object && kind !== Kind.bareObject) throw misfit()
    const builder = new RecordBuilder(kind === Kind.object ? {} : Object.create(null))
    for (let index = 0; index < items.length; index += 2) {
      const key: unknown = items[index]
      if (typeof key !== 'string') throw misfit()
      builder.set(key, items[index + 1])
    }
    return builder.record
  }
}

/** Only an own member of plain data counts, so that a patch reaches neither a prototype nor the inside of a region. */
function hasChild(plain: unknown, key: unknown): plain is Record<string, unknown> {
  if (typeof plain !== 'object' || plain === null) return false
  if (Array.isArray(plain)) return typeof key === 'number' && key >>> 0 === key && key < plain.length
  return typeof key === 'string' && Object.getPrototypeOf(plain) === Object.prototype && Object.hasOwn(plain, key)
}

/** Hexadecimal, since only that is parsed in linear time. */
function parseBigInt(hex: string): bigint {
  const negative = hex.startsWith('-')
  const digits = negative ? hex.slice(1) : hex
  if (digits === '' || digits.length > maxBigIntDigits || /[^0-9a-f]/.test(digits)) throw misfit()
  return negative ? -BigInt(`0x${digits}`) : BigInt(`0x${digits}`)
}
