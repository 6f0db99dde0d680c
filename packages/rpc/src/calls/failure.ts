import { type Frame, FrameType, messageOf, protocolError, RpcError } from '@rdma-rpc/core'
import { declareError } from '../contract/contract.js'
import type { MethodSpec } from '../contract/method-spec.js'
import { shorten, whyUnsendable } from '../encoding/faults.js'
import type { MessageSource } from '../encoding/index.js'
import { claimMoves } from '../memory/move.js'
import { isMeantForPeer, publicCode, wasLogged } from '../support/nested-errors.js'
import { capture, noBody, withoutSpans } from '../wire/encoded.js'
import { encodeUserFields, errorFields, Fields, readError } from '../wire/fields.js'
import { type Checked, PayloadReader } from '../wire/payload-reader.js'
import { EncodedPrefix } from '../wire/prefix.js'
import type { CallHost } from './host.js'
import { adapt } from './peer-schemas.js'

/** Says which payload could not be sent. The encoding's own message has the path within it. */
export function unsendable(what: string, cause: unknown): RpcError {
  const code = cause instanceof RpcError ? cause.code : 'INVALID_ARGUMENT'
  return new RpcError(code, `${what} cannot be sent: ${whyUnsendable(cause)}`, { cause })
}

/** The same for a handler's payload, which is no fault of the caller's argument. */
export function unsendableOutput(spec: MethodSpec, cause: unknown, { logger }: CallHost): RpcError {
  const { code, message } = unsendable(`The output of ${spec.name}`, cause)
  logger.error({ method: spec.name, err: cause }, 'A handler gave a value that cannot be sent.')
  if (!(cause instanceof RpcError)) return bareInternal(spec)
  return new RpcError(code === 'RESOURCE_EXHAUSTED' ? code : 'INTERNAL', message)
}

/** What the caller may learn of anything that a handler throws. The rest is logged. */
export function toPublicError(thrown: unknown, spec: MethodSpec, { logger, address }: CallHost): RpcError {
  if (isMeantForPeer(thrown)) return thrown
  const code = publicCode(thrown)
  if (code === 'CANCELLED') return new RpcError(code, `A call made by ${spec.name} was cancelled.`)
  if (code === 'DEADLINE_EXCEEDED') return new RpcError(code, `A call made by ${spec.name} ran out of time.`)
  if (!wasLogged(thrown)) logger.error({ method: spec.name, peer: address, err: thrown }, 'A handler failed.')
  return bareInternal(spec)
}

function bareInternal(spec: MethodSpec): RpcError {
  return new RpcError('INTERNAL', `${spec.name} failed. The log of the end that serves it has the cause.`)
}

export function connectionLost(spec: MethodSpec, cause: RpcError): RpcError {
  return new RpcError(
    cause.code === 'CANCELLED' ? 'CANCELLED' : 'UNAVAILABLE',
    `The call ${spec.name} lost its connection. ${cause.message}`,
    { cause },
  )
}

export function unexpectedFrame(frame: Frame, spec: MethodSpec): RpcError {
  return protocolError(`a frame of type ${frame.type} does not fit a call of ${spec.name}`)
}

/** The data of a declared error follows the frame's fields. */
export function sendFailure(host: CallHost, callId: number, error: RpcError, spec: MethodSpec): void {
  const { outbox } = host
  const { code, reason } = error
  const declared = reason === undefined ? undefined : spec.errors.get(reason)
  const fields = errorFields(code, messageOf(error))
  let data = noBody
  if (declared !== undefined) {
    claimMoves(error.data)?.discard()
    try {
      data = withoutSpans(capture(declared.encoding, error.data, outbox.maxDepth))
      outbox.check(data)
    } catch (cause) {
      sendFailure(host, callId, unsendableOutput(spec, cause, host), spec)
      return
    }
    const { id: encoding, description: schema } = declared.encoding
    Object.assign(fields, { reason, encoding }, schema && { schema })
  }
  outbox.send(FrameType.error, 0, 0, callId, spec.output.encoding, data, new EncodedPrefix(encodeUserFields(fields)))
  data.release()
  outbox.flushSoon()
}

/** A reason that this build does not declare arrives without its data. */
export function decodeFailure(frame: Frame, spec: MethodSpec, source: MessageSource): RpcError | Promise<RpcError> {
  const fields = Fields.takePrefix(frame)
  const error = readError(fields)
  if (!fields.has('reason')) return error
  const reason = fields.text('reason')
  const declared = spec.errors.get(reason)
  if (declared === undefined) return Object.assign(error, { reason })
  const what = `The data of the error ${reason} of ${spec.name}`
  const differs = fields.text('encoding') !== declared.encoding.id
  if (differs && (declared.encoding.description === undefined || !fields.has('schema'))) {
    const encodings = `${shorten(fields.text('encoding'), 200)} there and ${declared.encoding.id} here`
    return new RpcError('FAILED_PRECONDITION', `${what} is ${encodings}. Build both ends from one contract.`, {
      cause: error,
    })
  }
  const data = differs ? adapt(declared, fields.get('schema', Array.isArray), what) : declared
  if (data instanceof RpcError) return new RpcError(data.code, data.message, { cause: error })
  const checking = new PayloadReader(data, source, 'INTERNAL', what).readIsolated(frame)
  const attach = (checked: Checked): RpcError =>
    checked.error ?? declareError(error, reason, declared.payload, checked.value)
  return checking instanceof Promise ? checking.then(attach) : attach(checking)
}
