// V8 seeds the hash of a string, but not that of a number or a bigint, and it hashes a long string by its length. So a
// peer can choose keys that all fall into one bucket of a Map or a Set, which then takes quadratic time to fill.
import { RpcError } from '@rdma-rpc/core'
import { maxCollisions, maxHashedLength } from '../limits.js'

/** Throws unless the keys, which are every `step`th item, spread over the buckets that V8 will give them. */
export function checkSpread(items: readonly unknown[], step: number): void {
  const count = items.length / step
  if (count <= maxCollisions) return
  // V8 has a power of two of buckets, and two keys for each when the table is full.
  const buckets = new Uint8Array(2 ** (31 - Math.clz32(count - 1)))
  for (let index = 0; index < items.length; index += step) {
    const hash = predictableHash(items[index])
    if (hash === undefined) continue
    const bucket = hash & (buckets.length - 1)
    const keys = (buckets[bucket] as number) + 1
    if (keys > maxCollisions) {
      throw new RpcError(
        'RESOURCE_EXHAUSTED',
        `Over ${maxCollisions} keys of a Map or Set in it have the same hash, as do bigints with the same low 64 bits, ` +
          `and strings of one length beyond ${maxHashedLength} characters. Use other keys, or an array.`,
      )
    }
    buckets[bucket] = keys
  }
}

const bits = new DataView(new ArrayBuffer(8))

function predictableHash(key: unknown): number | undefined {
  if (typeof key === 'string') return key.length > maxHashedLength ? key.length : undefined
  if (typeof key === 'bigint') return hash64(BigInt.asUintN(64, key < 0n ? -key : key))
  if (typeof key !== 'number' || Number.isNaN(key)) return undefined
  if ((key | 0) === key) return hash32(key)
  bits.setFloat64(0, key)
  return hash64(bits.getBigUint64(0))
}

// Thomas Wang's two integer hashes, which V8 uses.

export function hash32(key: number): number {
  let hash = ~key + (key << 15)
  hash ^= hash >>> 12
  hash = Math.imul(hash, 5)
  hash ^= hash >>> 4
  hash = Math.imul(hash, 2057)
  return hash ^ (hash >>> 16)
}

export function hash64(key: bigint): number {
  let hash = BigInt.asUintN(64, key * 0x3ffffn - 1n)
  hash = BigInt.asUintN(64, (hash ^ (hash >> 31n)) * 21n)
  hash = BigInt.asUintN(64, (hash ^ (hash >> 11n)) * 65n)
  return Number(BigInt.asUintN(30, hash ^ (hash >> 22n)))
}
