import type { Http2ServerRequest, Http2ServerResponse } from 'node:http2'
import { type DescMethod, type Message, toBinary } from '@bufbuild/protobuf'
import { ConnectError, type HandlerContext } from '@connectrpc/connect'
import { codes, Queue, RpcError, timedOut } from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'
import type { ServedMethod } from '../calls/method-bindings.js'
import { Refusal } from '../calls/refusal.js'
import { shorten } from '../encoding/faults.js'
import type { Encoded } from '../messages/encoded.js'
import { decodeLocally } from '../messages/local-copy.js'
import { itemOverheadBytes } from '../streams/send-window.js'
import { handled } from '../support/promises.js'
import type { GrpcConnection } from './connection.js'
import { DecodedPayload } from './decoded-payload.js'
import { metadataFromHeaders, metadataToHeaders } from './metadata.js'
import { GrpcPeer } from './peer.js'
import type { Responder } from './sender.js'

/** Roughly the heap that Node.js and Connect take for an open request. */
const requestHeapBytes = 16 * 1024
/** Clients refuse trailers of over 8 KiB, and a character can take nine bytes there. */
const maxErrorLength = 800
/** A client that runs out of time resets its stream, about this much before the deadline here. */
const deadlineSlackMs = 20
const encodingHeaders = ['grpc-encoding', 'content-encoding', 'connect-content-encoding']
const noInput = new DecodedPayload(undefined, 0)

export interface Target {
  readonly descriptor: DescMethod
  /** Undefined for the health service, which has no handler. */
  readonly method: ServedMethod | Refusal | undefined
  readonly isPublic: boolean
}

/** One HTTP request: its authentication, and its messages on their way between Connect and the server's call. */
export class GrpcCall implements Responder {
  isClosed = false
  /** Rejects with the error to send. No byte of the body is read before it has resolved. */
  private readonly admitted: Promise<void>
  private readonly id: number
  private metadata: Metadata = {}
  private peer: GrpcPeer | undefined = undefined
  private context: HandlerContext | undefined = undefined
  /** What the request itself takes of the memory budget. */
  private heldBytes = 0
  /** The bytes that have been read, and are not part of a finished message yet. */
  private partialBytes = 0
  /** The outputs that Connect has not written yet. */
  private unsentBytes = 0
  private readonly outputs = new Queue<{ message: Message; cost: number }>()
  private replyHeaders: [string, string][] = []
  private hasOutput = false
  private ending: RpcError | 'complete' | undefined = undefined
  private inputCredit: number
  private wantsInput = true
  private waiters: (() => void)[] = []

  constructor(
    private readonly connection: GrpcConnection,
    private readonly target: Target,
    private readonly request: Http2ServerRequest,
    response: Http2ServerResponse,
  ) {
    this.id = connection.sender.add(this)
    this.inputCredit = connection.settings.streamWindowBytes
    request.once('aborted', () => this.close())
    response.once('close', () => this.close())
    this.admitted = handled(this.admit().catch((error) => Promise.reject(toConnectError(error))))
  }

  async *readBody(): AsyncIterable<Uint8Array> {
    await this.admitted
    const { account, callee } = this.connection
    for await (const chunk of this.request.iterator({ destroyOnReturn: false })) {
      if (this.isClosed) break
      // An item was asked for by its window, so it has more right to memory than a new call.
      const hasRoom = account[this.context === undefined ? 'admits' : 'accepts'](chunk.length, this.countedBytes)
      if (!hasRoom) {
        if (this.context === undefined && this.target.method) callee.onTooLarge(this.target.method, this.id)
        throw toConnectError(account.budget.exhausted())
      }
      account.add(chunk.length)
      this.partialBytes += chunk.length
      yield chunk
    }
    // Node.js ends the body of a cancelled request as if it were complete.
    if (this.isClosed) throw toConnectError(cancelled())
  }

  /** Starts the server's call with what Connect has decoded: a message, or a stream of them. */
  async start(input: unknown, context: HandlerContext): Promise<void> {
    await this.admitted
    const { callee } = this.connection
    const method = this.target.method as ServedMethod
    const { streamsInput, labels } = method.spec
    const timeoutMs = context.timeoutMs()
    if (this.isClosed) return
    if (timeoutMs !== undefined && timeoutMs <= 0) return this.onEnd(timedOut(labels.call, 0))
    this.context = context
    const { metadata, peer } = this
    const options = { timeoutMs: timeoutMs ?? 0, streamWindowBytes: undefined, metadata, byteLength: 0, peer }
    callee.onBatch()
    callee.onCall(method, this.id, streamsInput ? noInput : this.toPayload(input as Message), options)
    if (streamsInput) void this.feed(input as AsyncIterable<Message>)
  }

  /** Asking for an output shows that the one before it has been written. */
  async *readOutputs(): AsyncGenerator<Message> {
    for (;;) {
      while (this.outputs.length === 0 && this.ending === undefined) await this.changed()
      const output = this.outputs.shift()
      if (output === undefined) break
      yield output.message
      if (this.isClosed) break
      this.addUnsent(-output.cost)
      this.connection.callee.find(this.id)?.streams?.onCredit(output.cost)
    }
    if (this.ending !== 'complete') throw toConnectError(this.ending as RpcError)
  }

  /** Resolves when `notify` is called, as it is when the request closes. */
  changed(): Promise<void> {
    return new Promise((resolve) => this.waiters.push(resolve))
  }

  notify(): void {
    for (const waiter of this.waiters.splice(0)) waiter()
  }

  onOutput(body: Encoded): void {
    const message = decodeLocally((this.target.method as ServedMethod).spec.output.encoding, body) as Message
    const cost = body.byteLength + itemOverheadBytes
    this.outputs.push({ message, cost })
    this.hasOutput = true
    this.addUnsent(cost)
    this.notify()
  }

  /** The metadata goes in the headers until there is an output, and after that its changes go in the trailers. */
  onMetadata(metadata: Metadata, what: string): void {
    const { responseHeader, responseTrailer } = this.context as HandlerContext
    this.replyHeaders = metadataToHeaders(metadata, this.connection.settings.maxMetadataBytes, what)
    for (const [name, text] of this.replyHeaders) {
      if (!this.hasOutput) responseHeader.set(name, text)
      else if (responseHeader.get(name) !== text) responseTrailer.set(name, text)
    }
  }

  onCredit(bytes: number): void {
    this.inputCredit += bytes
    this.notify()
  }

  onInputUnwanted(): void {
    this.wantsInput = false
    this.notify()
  }

  onEnd(error: RpcError | undefined, output?: Encoded): void {
    if (output !== undefined && !(this.target.method as ServedMethod).spec.streamsOutput) this.onOutput(output)
    // Clients look for a failed call's metadata in the trailers.
    if (error !== undefined) for (const header of this.replyHeaders) this.context?.responseTrailer.set(...header)
    this.ending ??= error ?? 'complete'
    this.onInputUnwanted()
  }

  close(): void {
    if (this.isClosed) return
    const { callee, sender, account } = this.connection
    this.isClosed = true
    sender.calls.delete(this.id)
    callee.find(this.id)?.onCancel((this.context?.timeoutMs() ?? Infinity) < deadlineSlackMs)
    this.outputs.takeAll()
    this.addUnsent(-this.unsentBytes)
    account.add(-this.countedBytes)
    this.heldBytes = this.partialBytes = 0
    if (this.ending === undefined) this.onEnd(cancelled())
  }

  private get countedBytes(): number {
    return this.heldBytes + this.partialBytes
  }

  private async admit(): Promise<void> {
    const { connection, target } = this
    const { authenticator, account, settings, callee } = connection
    // A stranger can fill a window for each request while `authenticate` runs.
    const bytes = requestHeapBytes + (connection.hasAuthenticated || !authenticator ? 0 : settings.streamWindowBytes)
    if (!account.admits(requestHeapBytes)) throw account.budget.exhausted()
    this.hold(bytes)
    this.metadata = metadataFromHeaders(this.request.headers, settings.maxMetadataBytes)
    const auth = target.isPublic ? undefined : await authenticator?.check({ ...this.metadata }, connection.peer)
    if (this.isClosed) throw cancelled()
    this.hold(requestHeapBytes)
    this.peer = new GrpcPeer(connection, auth)
    connection.hasAuthenticated ||= !target.isPublic
    connection.onCallAdmitted()
    if (!(target.method instanceof Refusal)) return
    callee.onCall(target.method, this.id, noInput)
    throw target.method.error
  }

  private async feed(items: AsyncIterable<Message>): Promise<void> {
    const { callee } = this.connection
    try {
      for await (const item of items) {
        if (this.ending !== undefined) return
        const payload = this.toPayload(item)
        // Unwanted items are still read, as the client may send them all before it reads the answer.
        if (!this.wantsInput) continue
        this.inputCredit -= payload.byteLength + itemOverheadBytes
        callee.find(this.id)?.streams?.onItem(payload)
        while (this.inputCredit <= 0 && this.wantsInput) await this.changed()
      }
      // To cancel, grpc-js first ends its stream and then resets it. A cut-off upload must not pass for a whole one.
      await this.connection.roundTrip()
      callee.find(this.id)?.streams?.onSignal('end')
    } catch (thrown) {
      const { code, rawMessage } = ConnectError.from(thrown)
      callee.find(this.id)?.abort(new RpcError(codes[code - 1] ?? 'UNKNOWN', rawMessage))
    }
  }

  /** Of several messages in one chunk the first is charged for all, so the sum is right without encoding them again. */
  private toPayload(message: Message): DecodedPayload {
    const { partialBytes, request, target } = this
    this.connection.account.add(-partialBytes)
    this.partialBytes = 0
    const isCompressed = encodingHeaders.some((name) => (request.headers[name] ?? 'identity') !== 'identity')
    return new DecodedPayload(message, isCompressed ? toBinary(target.descriptor.input, message).length : partialBytes)
  }

  private hold(bytes: number): void {
    this.connection.account.add(bytes - this.heldBytes)
    this.heldBytes = bytes
  }

  private addUnsent(bytes: number): void {
    this.unsentBytes += bytes
    this.connection.sender.addParked(bytes)
  }
}

function cancelled(): RpcError {
  return new RpcError('CANCELLED', 'The client cancelled the call.')
}

function toConnectError({ code, message }: RpcError): ConnectError {
  // Connect cannot encode half of a surrogate pair.
  return new ConnectError(
    shorten(message, maxErrorLength).replace(/\p{Surrogate}/gu, '\uFFFD'),
    codes.indexOf(code) + 1,
  )
}
