import type { Http2ServerRequest, Http2ServerResponse } from 'node:http2'
import { invalid } from '@rdma-rpc/core'

export function checkOrigins(origins: unknown): Set<string> {
  if (!Array.isArray(origins)) throw invalid("allowedOrigins must be an array, as in ['https://shop.example'].")
  return new Set(
    origins.map((text) => {
      const origin = URL.canParse(text) ? new URL(text).origin : 'null'
      if (origin !== 'null') return origin
      throw invalid(`allowedOrigins has ${JSON.stringify(text)}, which is no origin such as https://shop.example.`)
    }),
  )
}

/**
 * Keeps out the pages of other sites, which could otherwise use a browser's place in the network or its certificate.
 * Returns whether the request goes on. Otherwise it has been answered.
 */
export function screenOrigin(
  request: Http2ServerRequest,
  response: Http2ServerResponse,
  allowed: Set<string>,
): boolean {
  const { origin, ':authority': authority, host } = request.headers
  // A browser names the origin of every POST, and no other request reaches a handler.
  if (origin === undefined || ('encrypted' in request.socket && origin === `https://${authority ?? host}`)) return true
  if (!allowed.has(origin)) {
    response.writeHead(403, { 'content-type': 'text/plain' })
    response.end('Pages of other origins may not call this server. Name them in allowedOrigins of serveGrpc().\n')
    return false
  }
  response.setHeader('access-control-allow-origin', origin)
  response.setHeader('access-control-expose-headers', '*')
  response.setHeader('vary', 'origin')
  if (request.method !== 'OPTIONS') return true
  const headers = request.headers['access-control-request-headers'] ?? ''
  response.writeHead(204, { 'access-control-allow-methods': 'POST', 'access-control-allow-headers': headers }).end()
  return false
}
