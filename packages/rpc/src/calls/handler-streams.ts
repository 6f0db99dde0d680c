import { type RpcError, shortLived } from '@rdma-rpc/core'
import type { MethodSpec } from '../contract/method-spec.js'
import { discardIfMoved, discardMoves } from '../memory/move.js'
import type { Checked, PayloadReader } from '../messages/payload-reader.js'
import type { ReceivedPayload, StreamReceiver, StreamSignal } from '../messages/received.js'
import { ChannelStream } from '../streams/channel-stream.js'
import { ItemSender } from '../streams/item-sender.js'
import { ItemStream, type StreamOwner } from '../streams/item-stream.js'
import { SendWindow } from '../streams/send-window.js'
import { checkSource, discardSource, pump, type Source } from '../streams/source.js'
import { isThenable } from '../support/promises.js'
import { unsendableOutput } from './failure.js'
import type { CallHost } from './host.js'

export interface StreamedCall {
  readonly id: number
  readonly spec: MethodSpec
  readonly isOver: boolean
  abort(error: RpcError): void
  sendMetadata(): void
}

/** The streamed input and output of an incoming call. */
export class HandlerStreams implements StreamOwner, StreamReceiver {
  private items: ItemStream | undefined = undefined
  private readonly sender: ItemSender | undefined
  private isAccepted = false

  constructor(
    private readonly call: StreamedCall,
    private readonly host: CallHost,
    windowBytes: number | undefined,
  ) {
    const { spec, id } = call
    if (!spec.streamsOutput) return
    const window = new SendWindow(host, id, windowBytes)
    window.beforeFirstItem = shortLived(() => this.announce())
    this.sender = new ItemSender(window, spec.output.encoding, (cause) => this.refuse(cause))
  }

  /** Returns the handler's first argument. Items can arrive from here on. */
  openInput(reader: PayloadReader): Checked {
    const { call, host, sender } = this
    const items = call.spec.shape === 'channel' ? new ChannelStream(this) : new ItemStream(this)
    this.items = items
    if (items instanceof ChannelStream && sender !== undefined) {
      items.open(sender, () => {
        this.announce()
        host.sender.sendSignal(call.id, 'end')
      })
    }
    try {
      items.attach(host, call.id, reader)
      return { value: items, error: undefined }
    } catch (error) {
      return { error: error as RpcError }
    }
  }

  /** For a streamed output. Runs the handler, and settles once all that it gave has left. */
  async run(handler: () => unknown): Promise<void> {
    const sender = this.sender as ItemSender
    const isChannel = this.call.spec.shape === 'channel'
    try {
      const returned = handler()
      if (isChannel) this.announceOrAbort()
      const result = isThenable(returned) ? await returned : returned
      if (isChannel) discardIfMoved(result)
      else await this.stream(result, sender)
    } finally {
      // Messages that a channel's handler did not await still precede its outcome.
      await sender.window.flushed()
    }
  }

  onItem(item: ReceivedPayload): boolean {
    this.items?.onItem(item)
    return this.items !== undefined
  }

  onCredit(bytes: number): boolean {
    this.sender?.window.onCredit(bytes)
    return this.sender !== undefined
  }

  onSignal(signal: StreamSignal): boolean {
    if (signal === 'end') this.items?.complete()
    return signal === 'end' && this.items !== undefined
  }

  close(error: RpcError): void {
    this.items?.detach()
    this.items?.fail(error)
    this.sender?.window.close(error)
  }

  /** The call is over, and its handler has finished. */
  release(): void {
    this.items?.releaseUnread()
    this.items?.stopCounting()
  }

  abort(error: RpcError): void {
    this.call.abort(error)
  }

  onLeft(): void {
    if (!this.call.isOver) this.host.sender.sendSignal(this.call.id, 'stop')
  }

  /** What the caller learns before any item. */
  private announce(): void {
    const { call } = this
    if (call.isOver) return
    call.sendMetadata()
    if (call.spec.shape === 'channel' && !this.isAccepted) this.host.sender.sendSignal(call.id, 'accept')
    this.isAccepted = true
  }

  private announceOrAbort(): void {
    try {
      this.announce()
    } catch (cause) {
      this.refuse(cause)
    }
  }

  private refuse(cause: unknown): RpcError {
    const error = unsendableOutput(this.call.spec, cause, this.host)
    this.call.abort(error)
    return error
  }

  private stream(result: unknown, sender: ItemSender): Promise<void> {
    const { call, host } = this
    let source: Source
    try {
      source = checkSource(result, 'It')
    } catch (cause) {
      discardMoves(result)
      throw unsendableOutput(call.spec, cause, host)
    }
    if (call.isOver) return discardSource(source)
    return pump(source, sender, (err) => {
      host.logger.error({ method: call.spec.name, err }, 'A source threw while it was closed.')
    })
  }
}
