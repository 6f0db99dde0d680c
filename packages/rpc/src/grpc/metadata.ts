// gRPC's metadata is HTTP headers: printable ASCII, or base64 under a name that ends in -bin.
import type { IncomingHttpHeaders } from 'node:http2'
import { invalid } from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'
import { checkMetadataSize } from '../messages/metadata.js'

/** The headers of HTTP and of the protocols over it. */
const reserved =
  /^(:|grpc-|connect-|access-control-|content-(type|length|encoding)$|(te|host|connection|keep-alive|proxy-connection|upgrade|http2-settings|transfer-encoding|accept-encoding|trailer)$)/

export function metadataFromHeaders(headers: IncomingHttpHeaders, maxBytes: number): Metadata {
  const entries = Object.entries(headers)
    .filter(([name]) => !reserved.test(name))
    .map(([name, value]) => [name, String(value)] as const)
  checkMetadataSize(sizeOf(entries), maxBytes, 'The metadata')
  return Object.fromEntries(entries.map(([name, text]) => [name, name.endsWith('-bin') ? decode(name, text) : text]))
}

/** Throws if gRPC cannot carry it. Errors give keys, never values. */
export function metadataToHeaders(metadata: Metadata, maxBytes: number, what: string): [string, string][] {
  const entries = Object.entries(metadata).map(([key, value]): [string, string] => {
    const name = key.toLowerCase()
    if (!/^[\w.-]+$/.test(name) || reserved.test(name)) {
      throw invalid(`${what} has the key ${JSON.stringify(key)}, which gRPC reserves or cannot spell. Rename it.`)
    }
    const isBinary = name.endsWith('-bin')
    if (isBinary || typeof value !== 'string')
      return [isBinary ? name : `${name}-bin`, Buffer.from(value).toString('base64')]
    if (/^[ -~]*$/.test(value)) return [name, value]
    throw invalid(`${what} has text under ${JSON.stringify(key)} that is not printable ASCII. End that key in -bin.`)
  })
  checkMetadataSize(sizeOf(entries), maxBytes, what)
  return entries
}

/** Node.js joins repeated headers with commas, and its decoder skips whatever is not base64. */
function decode(name: string, text: string): Uint8Array {
  if (/^[\w+/-]*={0,2}$/.test(text)) return Buffer.from(text, 'base64')
  throw invalid(`The metadata ${JSON.stringify(name)} must be one value in base64.`)
}

function sizeOf(entries: readonly (readonly [string, string])[]): number {
  return entries.reduce((bytes, [name, text]) => bytes + name.length + text.length, 0)
}
