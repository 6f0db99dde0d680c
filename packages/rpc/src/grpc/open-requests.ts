import type { Http2ServerRequest, Http2ServerResponse, ServerHttp2Stream } from 'node:http2'
import { setImmediate, setTimeout } from '@rdma-rpc/core'

const sweepMs = 500

/** The requests of one connection whose responses have not ended. It makes sure that each does end. */
export class OpenRequests {
  size = 0
  private readonly streams = new Set<ServerHttp2Stream>()
  private isSweeping = false

  constructor(private readonly onEnded: () => void) {}

  /** A body that is still coming when its response has ended is stopped. */
  add(request: Http2ServerRequest, response: Http2ServerResponse): void {
    // HTTP/1.1 has no streams.
    const { stream, socket } = request as Partial<Http2ServerRequest>
    this.size++
    if (stream !== undefined) this.watch(stream)
    response.once('close', () => {
      this.size--
      if (stream !== undefined) this.streams.delete(stream)
      else if (!request.complete) socket?.destroySoon()
      this.onEnded()
    })
  }

  private watch(stream: ServerHttp2Stream): void {
    this.streams.add(stream)
    stream.once('wantTrailers', () => stream.readableEnded || setImmediate(discardBody, stream))
    if (!this.isSweeping) this.sweep([])
  }

  /** Node.js never frees a stream that its client has reset without an error code, if some of its data is left over. */
  private sweep(closedBefore: ServerHttp2Stream[]): void {
    for (const stream of closedBefore) stream.destroy()
    const closed = [...this.streams].filter((stream) => stream.closed)
    this.isSweeping = this.streams.size > 0
    if (this.isSweeping) setTimeout(() => this.sweep(closed), sweepMs).unref()
  }
}

/** Node.js keeps a closed stream until its body has been read. */
function discardBody(stream: ServerHttp2Stream): void {
  stream.close()
  stream.removeAllListeners('data').resume()
}
