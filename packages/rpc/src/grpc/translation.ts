// Between a request of Node.js and Connect's handlers, which know no HTTP server.
import type { Http2ServerRequest } from 'node:http2'
import { createContextKey, createContextValues, type HandlerContext } from '@connectrpc/connect'
import type { UniversalServerRequest, UniversalServerResponse } from '@connectrpc/connect/protocol'
import type { GrpcCall } from './call.js'

const currentCall = createContextKey<GrpcCall | undefined>(undefined)

/** Connect copies its headers twice, so it gets only those that it reads. The call takes its metadata from Node.js. */
const protocolHeaders = [
  'content-type',
  'content-length',
  'content-encoding',
  'grpc-encoding',
  'grpc-timeout',
  'connect-content-encoding',
  'connect-timeout-ms',
]

export function toConnectRequest({ headers, httpVersion }: Http2ServerRequest, call: GrpcCall): UniversalServerRequest {
  const header = new Headers()
  for (const name of protocolHeaders) {
    const value = headers[name]
    if (typeof value === 'string' && !isEndlessTimeout(name, value)) header.set(name, value)
  }
  const contextValues = createContextValues().set(currentCall, call)
  const body = call.readBody()
  // The call watches the request itself. Aborting a signal for Connect as well would take a tenth of its time.
  const { signal } = new AbortController()
  return { httpVersion, method: 'POST', url: 'http://localhost/', header, body, signal, contextValues }
}

export function callOf({ values }: HandlerContext): GrpcCall {
  return values.get(currentCall) as GrpcCall
}

/** Connect escapes commas, colons and slashes in an error's message, and grpc-js would show them escaped. */
export function withReadableMessage(answer: UniversalServerResponse): UniversalServerResponse {
  return {
    ...answer,
    // The trailers are complete only once the body has been read.
    get trailer() {
      const message = answer.trailer?.get('grpc-message')
      if (message) answer.trailer?.set('grpc-message', encodeURI(decodeURIComponent(message)))
      return answer.trailer
    },
  }
}

/** Connect would give a timeout of weeks to a timer, and Node.js would print a warning for each call. */
function isEndlessTimeout(name: string, value: string): boolean {
  if (name === 'connect-timeout-ms') return Number(value) >= 2 ** 31
  return name === 'grpc-timeout' && /^0*[1-9](\d{2,}H|\d{4,}M|\d{6,}S)$/.test(value)
}
