import { type Frame, FrameFlag, FrameType, protocolError, type RpcError } from '@rdma-rpc/core'
import type { Callee } from '../calls/callee.js'
import type { Caller } from '../calls/caller.js'
import type { MethodSpec } from '../contract/method-spec.js'
import type { ReceivedFailure, ReceivedSchemas, StreamReceiver } from '../messages/received.js'
import { readCallPrefix } from '../wire/call-prefix.js'
import { Fields, readError, readMetadata } from '../wire/fields.js'
import { EarlyOneways, type EarlyOnewaysHost } from './early-oneways.js'

export interface CallFramesHost extends EarlyOnewaysHost {
  readonly caller: Caller
  readonly callee: Callee
  readonly outbox: { readonly maxMetadataBytes: number }
  /** The lowest bit of the ids of this end's calls. */
  readonly sideBit: 0 | 1
  earlyOneways: EarlyOneways | undefined
}

/** Whether `readCallFrame` takes frames of this type. */
export function isCallFrame(type: number): boolean {
  return (type >= FrameType.call && type <= FrameType.oneway) || type === FrameType.credit
}

/**
 * Turns a frame into a message of its call. Frames of a call that has ended here are still on their way, so an unknown
 * id is no fault.
 */
export function readCallFrame(host: CallFramesHost, frame: Frame): void {
  const { type, callId } = frame
  const isOurs = (callId & 1) === host.sideBit
  if (type === FrameType.call && !isOurs && callId >= 2) readCall(host, frame)
  else if (type === FrameType.reply && isOurs && callId !== 0) host.caller.calls.get(callId)?.onReply(frame)
  else if (type === FrameType.call) throw protocolError(`it may not open a call with the id ${callId}`)
  else if (callId === 0) readOnewayFrame(host, frame)
  else if (type === FrameType.oneway) throw protocolError('a one-way message has a call id')
  else if (isOurs) readHandlersFrame(host.caller, frame)
  else readCallersFrame(host.callee, frame)
}

export function readBinding({ bindings }: CallFramesHost, frame: Frame): void {
  const fields = Fields.of(frame)
  const signature = {
    name: fields.text('name'),
    shape: fields.text('shape'),
    input: fields.text('input'),
    output: fields.text('output'),
  }
  bindings.onBind(frame.methodId, signature, schemasIn(frame, fields))
}

export function readDescription({ caller }: CallFramesHost, frame: Frame): void {
  caller.methods.onDescribed(frame.methodId, schemasIn(frame, Fields.of(frame)))
}

function schemasIn({ byteLength }: Frame, fields: Fields): ReceivedSchemas {
  return { input: schemaAt(fields, 'inputSchema'), output: schemaAt(fields, 'outputSchema'), byteLength }
}

function schemaAt(fields: Fields, key: string): unknown {
  return fields.has(key) ? fields.get(key, Array.isArray) : undefined
}

function readCall({ bindings, callee, outbox }: CallFramesHost, frame: Frame): void {
  const method = bindings.get(frame.methodId)
  const options = frame.flags & FrameFlag.options ? readCallPrefix(frame, outbox.maxMetadataBytes) : undefined
  callee.onCall(method, frame.callId, frame, options)
}

/** One-way messages, and what their receiver says about them, have no call id. */
function readOnewayFrame(host: CallFramesHost, frame: Frame): void {
  const { type } = frame
  if (type === FrameType.oneway) readOneway(host, frame)
  else if (type === FrameType.credit) host.caller.oneways.onCredit(creditIn(frame))
  else if (type === FrameType.error) host.caller.onOnewaysDropped(readError(Fields.takePrefix(frame)))
  else throw protocolError(`a frame of type ${type} has no call id`)
}

/** A client can add its services only once it is connected, and a server has them before it listens. */
function readOneway(host: CallFramesHost, frame: Frame): void {
  if (host.sideBit === 0) host.earlyOneways ??= new EarlyOneways(host, readCall.bind(undefined, host))
  if (host.earlyOneways?.hold(frame) !== true) readCall(host, frame)
}

function readHandlersFrame(caller: Caller, frame: Frame): void {
  const call = caller.calls.get(frame.callId)
  if (call === undefined) return
  if (frame.type === FrameType.error) call.onFailure(readFailure(frame))
  else if (frame.type === FrameType.metadata) call.onReplyMetadata(readMetadata(Fields.of(frame), 'metadata'))
  else if (!readStreamFrame(call.streams, frame)) throw misfit(frame, call.spec)
}

function readCallersFrame(callee: Callee, frame: Frame): void {
  const call = callee.find(frame.callId)
  if (call === undefined) return
  if (frame.type === FrameType.cancel) call.onCancel((frame.flags & FrameFlag.deadline) !== 0)
  else if (!readStreamFrame(call.streams, frame)) throw misfit(frame, call.spec)
}

function readStreamFrame(streams: StreamReceiver | undefined, frame: Frame): boolean {
  const { type } = frame
  if (streams === undefined) return false
  if (type === FrameType.item) return streams.onItem(frame)
  if (type === FrameType.credit) return streams.onCredit(creditIn(frame))
  if (type === FrameType.end) return streams.onSignal('end')
  if (type === FrameType.stop) return streams.onSignal('stop')
  return type === FrameType.accept && streams.onSignal('accept')
}

function readFailure(frame: Frame): ReceivedFailure {
  const fields = Fields.takePrefix(frame)
  const declared = fields.has('reason')
    ? {
        reason: fields.text('reason'),
        encodingId: fields.text('encoding'),
        schema: schemaAt(fields, 'schema'),
        payload: frame,
      }
    : undefined
  return { error: readError(fields), neverRan: (frame.flags & FrameFlag.neverRan) !== 0, declared }
}

function creditIn({ memory, start, length }: Frame): number {
  if (length < 4) throw protocolError('a credit frame is too short')
  return memory.view.getUint32(start, true)
}

function misfit({ type }: Frame, { name }: MethodSpec): RpcError {
  return protocolError(`a frame of type ${type} does not fit a call of ${name}`)
}
