import { FrameFlag, FrameType, messageOf, type RpcError } from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'
import type { MethodSpec } from '../contract/method-spec.js'
import { type Encoding, valueEncoding } from '../encoding/index.js'
import { type Encoded, type Encoder, fixedSize, noBody } from '../messages/encoded.js'
import { checkMetadataSize } from '../messages/metadata.js'
import type { StreamSignal } from '../messages/received.js'
import type { CallerSender, HandlerSender } from '../messages/sender.js'
import { encodeCallPrefix } from './call-prefix.js'
import { encodeFields, encodeUserFields, errorFields } from './fields.js'
import type { Message } from './message.js'
import { Outbox } from './outbox.js'
import { EncodedPrefix, type Prefix } from './prefix.js'

const creditEncoder = fixedSize<number>(4, (view, at, bytes) => view.setUint32(at, bytes, true))

/** Each refusal is encoded once, so that refusing a call costs far less than serving it. */
const refusals = new WeakMap<RpcError, Prefix>()

/** Turns the messages of calls into frames, and decides when each is flushed. */
export class CallOutbox extends Outbox implements CallerSender, HandlerSender {
  /** The smaller of both ends' limits, once the handshake has told the peer's. */
  maxMetadataBytes = 0

  sendBinding(methodId: number, { signature, input, output }: MethodSpec): void {
    const [inputSchema, outputSchema] = [input.encoding.description, output.encoding.description]
    const fields = { ...signature, ...(inputSchema && { inputSchema }), ...(outputSchema && { outputSchema }) }
    this.post(FrameType.bind, 0, encodeUserFields(fields), 0, methodId)
  }

  /** Tells the caller of a method that its output has another schema here. */
  sendDescription(methodId: number, { description }: Encoding): void {
    this.post(FrameType.described, 0, encodeUserFields({ outputSchema: description }), 0, methodId)
  }

  encodeOptions(
    what: string,
    timeoutMs: number,
    windowBytes: number | undefined,
    metadata: Metadata | undefined,
  ): Prefix {
    return encodeCallPrefix(what, this.maxMetadataBytes, timeoutMs, windowBytes, metadata)
  }

  sendCall(
    callId: number,
    methodId: number,
    encoder: Encoder,
    input: unknown,
    options: Prefix | undefined,
    isAlone: boolean,
  ): Message | undefined {
    const waiting = this.send(FrameType.call, flagsFor(options), methodId, callId, encoder, input, options)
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

  sendReply(callId: number, encoder: Encoder, output: unknown, isAlone: boolean): Message | undefined {
    const waiting = this.send(FrameType.reply, 0, 0, callId, encoder, output)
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
    const prefix = new EncodedPrefix(encodeUserFields(fields))
    this.send(FrameType.error, 0, 0, callId, valueEncoding, declared?.data ?? noBody, prefix)
    this.flushSoon()
  }

  sendRefusal(callId: number, error: RpcError): void {
    let prefix = refusals.get(error)
    if (prefix === undefined) {
      prefix = new EncodedPrefix(encodeFields(errorFields(error.code, error.message)))
      refusals.set(error, prefix)
    }
    this.send(FrameType.error, FrameFlag.neverRan, 0, callId, valueEncoding, noBody, prefix)
    this.flushSoon()
  }

  sendItem(callId: number, encoder: Encoder, value: unknown, methodId = 0, options?: Prefix): Message | undefined {
    const type = callId === 0 ? FrameType.oneway : FrameType.item
    const waiting = this.send(type, flagsFor(options), methodId, callId, encoder, value, options)
    this.flushFirst()
    return waiting
  }

  sendSignal(callId: number, signal: StreamSignal): void {
    this.post(FrameType[signal], callId)
  }

  sendCredit(callId: number, bytes: number): void {
    this.send(FrameType.credit, 0, 0, callId, creditEncoder, bytes)
    this.flushNow()
  }
}

function flagsFor(options: Prefix | undefined): number {
  return options === undefined ? 0 : FrameFlag.options
}
