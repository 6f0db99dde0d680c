import { type Logger, messageOf, RpcError, shortLived } from '@rdma-rpc/core'
import type { MethodSpec } from '../contract/method-spec.js'
import type { PayloadReader } from '../messages/payload-reader.js'
import type { ReceivedPayload, StreamReceiver, StreamSignal } from '../messages/received.js'
import { CallerChannel } from '../streams/caller-channel.js'
import { ItemSender } from '../streams/item-sender.js'
import { ItemStream, type StreamOwner } from '../streams/item-stream.js'
import { SendWindow } from '../streams/send-window.js'
import { checkSource, discardSource, pump, type Source } from '../streams/source.js'
import { fromCall } from '../support/nested-errors.js'
import { unsendable } from './failure.js'
import type { CallHost } from './host.js'

export interface StreamingCall {
  readonly spec: MethodSpec
  abort(error: RpcError): void
  /** The handler has the channel. */
  onAccepted(): void
}

/** The streamed input and output of an outgoing call. */
export class CallerStreams implements StreamOwner, StreamReceiver {
  readonly output: ItemStream | undefined = undefined
  /** False once an attempt has read the source or delivered something, so that no other can follow it. */
  isRepeatable = true
  /** Whether the handler has sent or read anything. */
  wasAnswered = false
  /** The streamed input, until something reads it. */
  private source: Source | undefined = undefined
  private sender: ItemSender | undefined = undefined
  private sendEnd: (() => void) | undefined = undefined

  constructor(
    private readonly call: StreamingCall,
    private readonly logger: Logger,
  ) {
    const { shape, streamsOutput } = call.spec
    if (streamsOutput) this.output = shape === 'channel' ? new CallerChannel(this) : new ItemStream(this)
  }

  /** Whether the input is a source that has not been read or closed yet. */
  get hasSource(): boolean {
    return this.source !== undefined
  }

  takeSource(input: unknown): void {
    const { name, shape, streamsInput } = this.call.spec
    if (streamsInput && shape !== 'channel') this.source = checkSource(input, `The input of ${name}`)
  }

  /** Throws, having sent nothing, if the connection has no room for the output. */
  attach(host: CallHost, callId: number, reader: PayloadReader, windowBytes: number | undefined): void {
    const { call, output } = this
    const { spec } = call
    output?.attach(host, callId, reader, windowBytes)
    if (!spec.streamsInput) return
    const window = new SendWindow(host, callId)
    this.sender = new ItemSender(window, spec.input.encoding, (cause) => {
      const error = unsendable(`An item of the input of ${spec.name}`, cause)
      call.abort(error)
      return error
    })
    this.sendEnd = shortLived(() => {
      if (window.closedBy === undefined) host.sender.sendSignal(callId, 'end')
    })
    if (output instanceof CallerChannel) output.open(this.sender, this.sendEnd)
  }

  /** Call it once the call is sent. */
  startSource(): void {
    const { source, sender, call } = this
    if (source === undefined || sender === undefined) return
    this.source = undefined
    this.isRepeatable = false
    pump(source, sender, (error) => this.logCloseError(error)).then(this.sendEnd, (cause) => {
      if (sender.window.closedBy !== undefined) return
      call.abort(new RpcError('CANCELLED', `The source of ${call.spec.name} threw: ${messageOf(cause)}`, { cause }))
    })
  }

  onItem(item: ReceivedPayload): boolean {
    this.wasAnswered = true
    this.isRepeatable = false
    this.output?.onItem(item)
    return this.output !== undefined
  }

  onCredit(bytes: number): boolean {
    this.wasAnswered = true
    this.sender?.window.onCredit(bytes)
    return this.sender !== undefined
  }

  onSignal(signal: StreamSignal): boolean {
    const { output, sender } = this
    this.wasAnswered = true
    if (signal === 'accept') this.isRepeatable = false
    if (signal === 'stop' && sender !== undefined) sender.window.close(this.inputUnwanted())
    else if (signal === 'end' && output instanceof CallerChannel) output.onHandlerEnd()
    else if (signal === 'accept' && output instanceof CallerChannel) this.call.onAccepted()
    else return false
    return true
  }

  /** The attempt is over. */
  detach(error: RpcError | undefined): void {
    this.output?.detach()
    this.output?.stopCounting()
    this.sender?.window.close(fromCall(error) ?? this.inputUnwanted())
  }

  /** The call is over. */
  close(): void {
    if (this.source !== undefined) discardSource(this.source).catch((error) => this.logCloseError(error))
  }

  abort(error: RpcError): void {
    this.call.abort(error)
  }

  onLeft(): void {
    this.abort(new RpcError('CANCELLED', `The call ${this.call.spec.name} was cancelled, as its caller left the loop.`))
  }

  private inputUnwanted(): RpcError {
    const message = `Cannot send: the handler of ${this.call.spec.name} has ended, or stopped reading.`
    return fromCall(new RpcError('FAILED_PRECONDITION', message))
  }

  private logCloseError(err: unknown): void {
    this.logger.error({ method: this.call.spec.name, err }, 'A source threw while it was closed.')
  }
}
