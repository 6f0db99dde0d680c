// The end of a greeting, which is about further paths. The layout is in docs/protocol/rdma-paths.md.
import { isIP, SocketAddress } from 'node:net'
import type { OfferedAddress } from '../paths/routes.js'

export const tokenBytes = 16

export type PathTerms =
  /** A dialler's, for a first path. */
  | { readonly kind: 'ask'; readonly cards: number }
  /** A listener's answer to that, if either host has several cards. */
  | { readonly kind: 'offer'; readonly token: string; readonly addresses: readonly OfferedAddress[] }
  /** A dialler's, for a further path. */
  | { readonly kind: 'join'; readonly token: string; readonly id: number }

const Kind = { ask: 1, offer: 2, join: 3 } as const
const tokenEnd = 2 + tokenBytes
/** What InfiniBand's 196 bytes leave after the greeting. */
const mostBytes = 178
const ipv6Flag = 0x80

/** An offer keeps as many of its addresses as fit. */
export function encodePathTerms(terms: PathTerms): Buffer {
  if (terms.kind === 'ask') return Buffer.of(Kind.ask, Math.min(terms.cards, 255))
  const data = Buffer.alloc(mostBytes)
  data[0] = Kind[terms.kind]
  data.write(terms.token, 2, 'hex')
  if (terms.kind === 'join') return data.subarray(0, data.writeUInt32LE(terms.id, tokenEnd))
  let end = tokenEnd
  let count = 0
  for (const { address, card } of terms.addresses) {
    const bytes = bytesOf(address)
    if (end + 1 + bytes.length > mostBytes) break
    data.set([card | (bytes.length === 16 ? ipv6Flag : 0), ...bytes], end)
    end += 1 + bytes.length
    data[1] = ++count
  }
  return data.subarray(0, end)
}

/** Undefined for padding, for an unknown kind, and for terms that are cut short. */
export function decodePathTerms(data: Buffer): PathTerms | undefined {
  const [kind, count = 0] = data
  if (kind === Kind.ask) return { kind: 'ask', cards: count }
  if (data.length < tokenEnd + 4) return undefined
  const token = data.toString('hex', 2, tokenEnd)
  if (kind === Kind.join) return { kind: 'join', token, id: data.readUInt32LE(tokenEnd) }
  if (kind !== Kind.offer) return undefined
  const addresses: OfferedAddress[] = []
  for (let at = tokenEnd; addresses.length < count; ) {
    const tag = data[at] ?? 0
    const end = at + 1 + (tag & ipv6Flag ? 16 : 4)
    if (end > data.length) return undefined
    addresses.push({ address: textOf(data.subarray(at + 1, end)), card: tag & ~ipv6Flag })
    at = end
  }
  return { kind: 'offer', token, addresses }
}

function bytesOf(address: string): Iterable<number> & { length: number } {
  if (isIP(address) === 4) return address.split('.').map(Number)
  // A URL spells every group in hexadecimal, also those of an embedded IPv4 address.
  const halves = new URL(`rdma://[${address.replace(/%.*/, '')}]`).hostname.slice(1, -1).split('::')
  const [head = '', tail = ''] = halves.map((half) =>
    half
      .split(':')
      .map((group) => group.padStart(4, '0'))
      .join(''),
  )
  return Buffer.from(head.padEnd(32 - tail.length, '0') + tail, 'hex')
}

function textOf(bytes: Buffer): string {
  if (bytes.length === 4) return bytes.join('.')
  return new SocketAddress({ address: bytes.toString('hex').replace(/.{4}(?!$)/g, '$&:'), family: 'ipv6' }).address
}
