import { protocolVersion } from '../link.js'
import type { SocketReader } from './socket-reader.js'

/** The line end makes a server of a text protocol answer at once instead of waiting for more. */
const magic = Buffer.from('rdma-rpc\r\n', 'latin1')
const fixedBytes = magic.length + 4
const maxReasonBytes = 1024

export const Verdict = { accepted: 0, full: 1, otherVersion: 2, needsTls: 3 } as const

/** The first thing that each end sends. Its layout is the same in every version. */
export interface Preamble {
  readonly version: number
  readonly verdict: number
  readonly reason: string
}

/** What came instead of a preamble: other bytes, or the end of the connection. */
export type NoPreamble = { readonly foreignBytes: Buffer } | { readonly ended: Error | undefined }

export function encodePreamble(verdict: number, reason = ''): Buffer {
  const text = Buffer.from(reason).subarray(0, maxReasonBytes)
  return Buffer.concat([magic, Buffer.from([protocolVersion, verdict, text.length & 0xff, text.length >> 8]), text])
}

/** Settles at the first byte that cannot belong to a preamble. Whatever follows one is kept for the next listener. */
export function readPreamble(input: SocketReader): Promise<Preamble | NoPreamble> {
  return new Promise((resolve) => {
    let seen = Buffer.alloc(0)
    input.attach({
      onBytes(memory, start, end) {
        seen = Buffer.concat([seen, memory.bytes.subarray(start, end)])
        const length = preambleLength(seen)
        if (length !== undefined && seen.length < length) return
        input.detach(seen.subarray(length ?? seen.length))
        resolve(length === undefined ? { foreignBytes: seen } : decode(seen.subarray(0, length)))
      },
      onEnd: (error) => resolve({ ended: error }),
    })
  })
}

/** As far as `start` tells; undefined if it is not the start of a preamble. */
function preambleLength(start: Buffer): number | undefined {
  const compared = Math.min(start.length, magic.length)
  if (magic.compare(start, 0, compared, 0, compared) !== 0) return undefined
  const reasonBytes = start.length < fixedBytes ? 0 : start.readUInt16LE(magic.length + 2)
  return reasonBytes > maxReasonBytes ? undefined : fixedBytes + reasonBytes
}

function decode(bytes: Buffer): Preamble {
  return {
    version: bytes.readUInt8(magic.length),
    verdict: bytes.readUInt8(magic.length + 1),
    // The peer's text ends up in logs and terminals.
    reason: bytes.toString('utf8', fixedBytes).replace(/\p{Cc}/gu, ' '),
  }
}

/** The first byte of a TLS handshake record. */
export const tlsHandshakeByte = 0x16
