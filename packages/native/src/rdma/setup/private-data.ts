import { maxBufferBytes, maxQueueDepth, minBufferBytes, protocolVersion } from '@rdma-rpc/core'
import { decodePathTerms, encodePathTerms, type PathTerms } from './path-terms.js'

// The layouts are in docs/protocol/rdma.md. Magic and version keep their places in every version.
const magic = 0x43505252
const prefixBytes = 8
const greetingBytes = 18
const maxRefusalBytes = 148

/** What each end tells the other of its receiving side. */
export interface Greeting {
  readonly queueDepth: number
  /** The credits that the peer starts with. */
  readonly firstCredits: number
  readonly bufferBytes: number
  /** Atomic operations that it can serve at once; 0 if its device has none. */
  readonly atomicDepth: number
  /** Missing from an end that uses one path. */
  readonly paths?: PathTerms | undefined
}

export function encodeGreeting({ queueDepth, firstCredits, bufferBytes, atomicDepth, paths }: Greeting): Uint8Array {
  const data = withPrefix(greetingBytes)
  data.writeUInt16LE(queueDepth, 8)
  data.writeUInt16LE(atomicDepth, 10)
  data.writeUInt32LE(bufferBytes, 12)
  data.writeUInt16LE(firstCredits, 16)
  return paths === undefined ? data : Buffer.concat([data, encodePathTerms(paths)])
}

/** Returns what is wrong with the peer, as in `it ...`, if this is no greeting of our version. */
export function decodeGreeting(privateData: Uint8Array): Greeting | string {
  const data = Buffer.from(privateData)
  const problem = checkPrefix(data)
  if (problem !== undefined) return problem
  if (data.length < greetingBytes) return 'sent a greeting that is cut short'
  const queueDepth = data.readUInt16LE(8)
  const bufferBytes = data.readUInt32LE(12)
  if (queueDepth < 1 || queueDepth > maxQueueDepth || bufferBytes < minBufferBytes || bufferBytes > maxBufferBytes) {
    return `announced ${queueDepth} buffers of ${bufferBytes} bytes, which is out of range`
  }
  const firstCredits = data.readUInt16LE(16)
  if (firstCredits < 1 || firstCredits > queueDepth)
    return `announced ${firstCredits} first credits, which is out of range`
  const paths = decodePathTerms(data.subarray(greetingBytes))
  return { queueDepth, firstCredits, bufferBytes, atomicDepth: data.readUInt16LE(10), paths }
}

export const Refusal = { incompatible: 1, exhausted: 2, failed: 3 } as const
export type Refusal = (typeof Refusal)[keyof typeof Refusal]

/** A long reason is cut, between characters. */
export function encodeRefusal(refusal: Refusal, reason: string): Uint8Array {
  const data = withPrefix(maxRefusalBytes)
  data[6] = refusal
  data[7] = data.write(reason, prefixBytes)
  return data
}

/** Returns what is wrong with the peer, as `decodeGreeting` does, if this is no refusal of our version. */
export function decodeRefusal(privateData: Uint8Array): { refusal: number; reason: string } | string {
  const data = Buffer.from(privateData)
  return (
    checkPrefix(data) ?? {
      refusal: data.readUInt8(6),
      reason: data.toString('utf8', prefixBytes, prefixBytes + data.readUInt8(7)).replace(/\p{Cc}/gu, ' '),
    }
  )
}

export function hasMagic(data: Uint8Array): boolean {
  return data.length >= prefixBytes && Buffer.from(data).readUInt32LE(0) === magic
}

function withPrefix(bytes: number): Buffer {
  const data = Buffer.alloc(bytes)
  data.writeUInt32LE(magic, 0)
  data.writeUInt16LE(protocolVersion, 4)
  return data
}

function checkPrefix(data: Buffer): string | undefined {
  if (!hasMagic(data)) return 'does not speak rdma-rpc'
  const version = data.readUInt16LE(4)
  return version === protocolVersion
    ? undefined
    : `speaks version ${version} of the protocol, and this end version ${protocolVersion}`
}
