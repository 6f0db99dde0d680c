import { type Frame, FrameType, type RpcError, shortLived } from '@rdma-rpc/core'
import type { MethodSpec } from '../contract/method-spec.js'
import { claimMoves, type Moves } from '../memory/move.js'
import { ChannelStream } from '../streams/channel-stream.js'
import { ItemSender } from '../streams/item-sender.js'
import { ItemStream, type StreamOwner } from '../streams/item-stream.js'
import { SendWindow } from '../streams/send-window.js'
import { checkSource, discardSource, pump, type Source } from '../streams/source.js'
import { isThenable } from '../support/promises.js'
import type { Checked, PayloadReader } from '../wire/payload-reader.js'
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
export class HandlerStreams implements StreamOwner {
  private items: ItemStream | undefined = undefined
  private readonly sender: ItemSender | undefined
  private isAccepted = false
  /** Of a source that is an array or the like, and so may never be read to its end. */
  private moves: Moves | undefined = undefined

  constructor(
    private readonly call: StreamedCall,
    private readonly host: CallHost,
    windowBytes: number | undefined,
  ) {
    const { spec, id } = call
    if (!spec.streamsOutput) return
    const window = new SendWindow(host, FrameType.item, id, windowBytes)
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
        host.outbox.post(FrameType.end, call.id)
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
      if (!isChannel) await this.stream(result, sender)
    } finally {
      // Messages that a channel's handler did not await still precede its outcome.
      await sender.flushed()
    }
  }

  /** Returns whether the frame fits this kind of call. */
  onFrame(frame: Frame): boolean {
    const { items, sender } = this
    if (frame.type === FrameType.item && items !== undefined) items.onItem(frame)
    else if (frame.type === FrameType.end && items !== undefined) items.complete()
    else if (frame.type === FrameType.credit && sender !== undefined) sender.window.onCredit(frame)
    else return false
    return true
  }

  close(error: RpcError): void {
    this.items?.detach()
    this.items?.fail(error)
    this.sender?.window.close(error)
  }

  /** The call is over, and its handler has finished. */
  release(): void {
    this.items?.releaseUnread()
    this.moves?.discard()
    this.items?.stopCounting()
  }

  abort(error: RpcError): void {
    this.call.abort(error)
  }

  onLeft(): void {
    if (!this.call.isOver) this.host.outbox.post(FrameType.stop, this.call.id)
  }

  /** What the caller learns before any item. */
  private announce(): void {
    const { call } = this
    if (call.isOver) return
    call.sendMetadata()
    if (call.spec.shape === 'channel' && !this.isAccepted) this.host.outbox.post(FrameType.accept, call.id)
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
    this.moves = claimMoves(result)
    try {
      source = checkSource(result, 'It')
    } catch (cause) {
      throw unsendableOutput(call.spec, cause, host)
    }
    if (call.isOver) return discardSource(source)
    return pump(source, sender, (err) => {
      host.logger.error({ method: call.spec.name, err }, 'A source threw while it was closed.')
    })
  }
}
