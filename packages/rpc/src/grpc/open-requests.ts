import type { Http2ServerRequest, Http2ServerResponse, ServerHttp2Stream } from 'node:http2'
import { clearTimeout, setImmediate, setTimeout } from '@rdma-rpc/core'

const sweepMs = 500

/** The requests of one connection whose responses have not ended. It makes sure that each does end. */
export class OpenRequests {
  size = 0
  private readonly streams = new Set<ServerHttp2Stream>()
  private isSweeping = false

  constructor(private readonly onEnded: () => void) {}

  /**
   * A body that is still coming when its response has ended is discarded, and then stopped. curl loses an answer that
   * a reset follows at once, so a connection's only request first gets some time to finish.
   */
  add(request: Http2ServerRequest, response: Http2ServerResponse): void {
    // HTTP/1.1 has no streams.
    const { stream } = request as Partial<Http2ServerRequest>
    this.size++
    if (stream !== undefined) this.watch(stream)
    response.once('close', () => {
      this.size--
      if (stream !== undefined) this.streams.delete(stream)
      else if (!request.complete) discardHttp1Body(request)
      this.onEnded()
    })
  }

  private watch(stream: ServerHttp2Stream): void {
    this.streams.add(stream)
    stream.once('wantTrailers', () => stream.readableEnded || this.discardBody(stream))
    if (!this.isSweeping) this.sweep([])
  }

  /** Node.js keeps a closed stream until its body has been read. */
  private discardBody(stream: ServerHttp2Stream): void {
    stream.removeAllListeners('data').resume()
    if (this.size > 1) setImmediate(() => stream.close())
  }

  /** Node.js never frees a stream that its client has reset without an error code, if some of its data is left over. */
  private sweep(overBefore: ServerHttp2Stream[]): void {
    for (const stream of overBefore) {
      if (stream.closed) stream.destroy()
      else stream.close()
    }
    const over = [...this.streams].filter((stream) => stream.closed || stream.sentTrailers !== undefined)
    this.isSweeping = this.streams.size > 0
    if (this.isSweeping) setTimeout(() => this.sweep(over), sweepMs).unref()
  }
}

function discardHttp1Body(request: Http2ServerRequest): void {
  const { socket } = request
  const timer = setTimeout(() => socket.destroy(), sweepMs).unref()
  request.once('end', () => clearTimeout(timer)).resume()
}
