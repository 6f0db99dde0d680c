import { checkBounds, checkInteger, invalid, type RemoteKey, refuseSurplus } from '@rdma-rpc/core'
import type { PeerGrants } from './peer-grants.js'
import { checkTarget } from './target.js'

const notCancellable = 'An atomic cannot be cancelled'

export async function fetchAdd(
  grants: PeerGrants,
  region: unknown,
  offset: number,
  add: bigint,
  surplus: [],
): Promise<bigint> {
  refuseSurplus('fetchAdd()', surplus, notCancellable)
  const addend = toWord(add, 'The addend')
  return atWord(grants, region, offset, 'fetchAdd', (key) => grants.host.link.fetchAdd(key, addend))
}

export async function compareSwap(
  grants: PeerGrants,
  region: unknown,
  offset: number,
  expected: bigint,
  next: bigint,
  surplus: [],
): Promise<bigint> {
  refuseSurplus('compareSwap()', surplus, notCancellable)
  const words = [toWord(expected, 'The expected value'), toWord(next, 'The next value')] as const
  return atWord(grants, region, offset, 'compareSwap', (key) => grants.host.link.compareSwap(key, ...words))
}

async function atWord(
  grants: PeerGrants,
  region: unknown,
  offset: number,
  verb: string,
  operate: (key: RemoteKey) => Promise<bigint>,
): Promise<bigint> {
  const reach = checkTarget(grants.host, region, 'rw', verb)
  const { granted } = reach
  checkBounds('region', reach.byteLength, checkInteger(`The offset of ${verb}`, offset, Number.MIN_SAFE_INTEGER), 8)
  const addr = granted.addr + BigInt(reach.offset + offset)
  if (addr % 8n !== 0n) {
    throw invalid(
      `Cannot ${verb} at offset ${offset}: the word is not aligned. It must lie a multiple of 8 bytes into its block.`,
    )
  }
  grants.enter(granted)
  try {
    return await operate({ addr, rkey: granted.rkey })
  } finally {
    grants.leave(granted)
  }
}

/** A negative value stands for its two's complement, so that `fetchAdd` can subtract. */
function toWord(value: unknown, what: string): bigint {
  if (typeof value === 'bigint' && value >= -(2n ** 63n) && value < 2n ** 64n) return BigInt.asUintN(64, value)
  throw invalid(`${what} must be a bigint that fits in 64 bits, such as 1n.`)
}
