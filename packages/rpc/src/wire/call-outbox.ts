import { FrameFlag, FrameType, messageOf, type RpcError } from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'
import type { MethodSpec } from '../contract/method-spec.js'
import { type Encoding, valueEncoding, type Write } from '../encoding/index.js'
import { type Encoded, noBody } from '../messages/encoded.js'
import { checkMetadataSize } from '../messages/metadata.js'
import type { StreamSignal } from '../messages/received.js'
import type { CallerSender, HandlerSender, SentOptions } from '../messages/sender.js'
import { encodeRefusal, encodeUserFields, errorFields } from './fields.js'
import type { Message } from './message.js'
import { Outbox } from './outbox.js'

const writeCredit: Write = (writer, bytes) => {
  const at = writer.advance(4)
  writer.view.setUint32(at, bytes as number, true)
}

/** Each refusal is encoded once, so that refusing a call costs far less than serving it. */
const refusals = new WeakMap<RpcError, Encoded>()

/** Turns the messages of calls into frames, and decides when each is flushed. */
export class CallOutbox extends Outbox implements CallerSender, HandlerSender {
  sendBinding(methodId: number, { signature, input, output }: MethodSpec): void {
    const [inputSchema, outputSchema] = [input.encoding.description, output.encoding.description]
    const fields = { ...signature, ...(inputSchema && { inputSchema }), ...(outputSchema && { outputSchema }) }
    this.post(FrameType.bind, 0, encodeUserFields(fields), 0, methodId)
  }

  /** Tells the caller of a method that its output has another schema here. */
  sendDescription(methodId: number, { description }: Encoding): void {
    this.post(FrameType.described, 0, encodeUserFields({ outputSchema: description }), 0, methodId)
  }

  sendCall(
    callId: number,
    methodId: number,
    write: Write,
    input: unknown,
    options: SentOptions | undefined,
    isAlone: boolean,
  ): Message | undefined {
    const waiting = this.send(FrameType.call, flagsFor(options), methodId, callId, write, input, options)
    if (isAlone) this.flushNow()
    else this.flushSoon()
    return waiting
  }

  sendCancel(callId: number, isPastDeadline: boolean): void {
    this.post(FrameType.cancel, callId, noBody, isPastDeadline ? FrameFlag.deadline : 0)
  }

  sendMetadata(callId: number, metadata: Metadata, what: string): void {
    const body = encodeUserFields({ metadata })
    checkMetadataSize(body.byteLength, this.maxMetadataBytes, what)
    this.post(FrameType.metadata, callId, body)
  }

  sendReply(callId: number, write: Write, output: unknown, isAlone: boolean): Message | undefined {
    const waiting = this.send(FrameType.reply, 0, 0, callId, write, output)
    if (isAlone) this.flushNow()
    else this.flushSoon()
    return waiting
  }

  /** The data of a declared error follows the frame's fields. */
  sendError(callId: number, error: RpcError, declared?: { reason: string; encoding: Encoding; data: Encoded }): void {
    const fields = errorFields(error.code, messageOf(error))
    if (declared !== undefined) {
      const { id: encoding, description: schema } = declared.encoding
      Object.assign(fields, { reason: declared.reason, encoding }, schema && { schema })
    }
    this.send(FrameType.error, 0, 0, callId, valueEncoding.write, declared?.data, fields)
    this.flushSoon()
  }

  sendRefusal(callId: number, error: RpcError): void {
    if (!refusals.has(error)) refusals.set(error, encodeRefusal(error))
    this.post(FrameType.error, callId, refusals.get(error), FrameFlag.neverRan)
  }

  sendItem(callId: number, write: Write, value: unknown, methodId = 0, options?: SentOptions): Message | undefined {
    const type = callId === 0 ? FrameType.oneway : FrameType.item
    const waiting = this.send(type, flagsFor(options), methodId, callId, write, value, options)
    this.flushFirst()
    return waiting
  }

  sendSignal(callId: number, signal: StreamSignal): void {
    this.post(FrameType[signal], callId)
  }

  sendCredit(callId: number, bytes: number): void {
    this.send(FrameType.credit, 0, 0, callId, writeCredit, bytes)
    this.flushNow()
  }
}

function flagsFor(options: SentOptions | undefined): number {
  return options === undefined ? 0 : FrameFlag.options
}
