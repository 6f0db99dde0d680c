import { type Code, codes, type Frame, messageOf, RpcError } from '@rdma-rpc/core'
import { declareError } from '../contract/contract.js'
import type { MethodSpec } from '../contract/method-spec.js'
import { whyUnsendable } from '../encoding/faults.js'
import type { MessageSource } from '../encoding/index.js'
import type { Session } from '../session/session.js'
import { capture, type Encoded, noBody, withoutBorrowing } from '../wire/encoded.js'
import { encodeFields, Fields, prefixFields } from '../wire/fields.js'
import { receive } from './validation.js'

const maxMessageLength = 16 * 1024

const nestedErrors = new WeakSet<object>()

/** Marks the error of an outgoing call: it describes that call, so a handler does not pass it on by accident. */
export function fromCall<T>(error: T): T {
  if (error instanceof RpcError) nestedErrors.add(error)
  return error
}

/** Whether it was made here, so that whoever threw it meant the peer to read it. */
export function isMeantForPeer(thrown: unknown): thrown is RpcError {
  return thrown instanceof RpcError && !nestedErrors.has(thrown)
}

/** Says which payload could not be sent. The encoding's own message has the path within it. */
export function unsendable(what: string, cause: unknown): RpcError {
  const code = cause instanceof RpcError ? cause.code : 'INVALID_ARGUMENT'
  return new RpcError(code, `${what} cannot be sent: ${whyUnsendable(cause)}`, { cause })
}

/** The same for a handler's payload, which is no fault of the caller's argument. */
export function unsendableOutput(spec: MethodSpec, cause: unknown, session: Session): RpcError {
  const { code, message } = unsendable(`The output of ${spec.name}`, cause)
  session.logger.error({ method: spec.name, err: cause }, 'A handler gave a value that cannot be sent.')
  if (!(cause instanceof RpcError)) return bareInternal(spec)
  return new RpcError(code === 'RESOURCE_EXHAUSTED' ? code : 'INTERNAL', message)
}

/** What the caller may learn of anything that a handler throws. The rest is logged. */
export function toPublicError(thrown: unknown, spec: MethodSpec, session: Session): RpcError {
  if (isMeantForPeer(thrown)) return thrown
  const code = publicCode(thrown)
  if (code === 'CANCELLED') return new RpcError(code, `A call made by ${spec.name} was cancelled.`)
  if (code === 'DEADLINE_EXCEEDED') return new RpcError(code, `A call made by ${spec.name} ran out of time.`)
  session.logger.error({ method: spec.name, peer: session.address, err: thrown }, 'A handler failed.')
  return bareInternal(spec)
}

/** The code of what `toPublicError` returns, for those that only observe a call. */
export function publicCode(thrown: unknown): Code {
  if (!(thrown instanceof RpcError)) return 'INTERNAL'
  const passesOn = !nestedErrors.has(thrown) || thrown.code === 'CANCELLED' || thrown.code === 'DEADLINE_EXCEEDED'
  return passesOn ? thrown.code : 'INTERNAL'
}

function bareInternal(spec: MethodSpec): RpcError {
  return new RpcError('INTERNAL', `${spec.name} failed. The log of the end that serves it has the cause.`)
}

export function errorFields(error: RpcError, maxLength = maxMessageLength): { code: number; message: string } {
  return { code: codes.indexOf(error.code) + 1, message: messageOf(error).slice(0, maxLength) }
}

export function readError(fields: Fields): RpcError {
  const code: Code = codes[fields.integer('code') - 1] ?? 'UNKNOWN'
  return new RpcError(code, fields.text('message'))
}

/** The body of an error frame. The data of a declared error follows its fields. */
export function encodeFailure(error: RpcError, spec: MethodSpec | undefined, session: Session): Encoded {
  const { reason } = error
  const declared = reason === undefined ? undefined : spec?.errors.get(reason)
  if (spec === undefined || declared === undefined) return prefixFields(encodeFields(errorFields(error)), noBody)
  try {
    const data = withoutBorrowing(capture(declared.encoding, error.data, session.outbox.maxDepth))
    session.outbox.check(data)
    return prefixFields(encodeFields({ ...errorFields(error), reason, encoding: declared.encoding.id }), data)
  } catch (cause) {
    return encodeFailure(unsendableOutput(spec, cause, session), undefined, session)
  }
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
  if (fields.text('encoding') !== declared.encoding.id) {
    const encodings = `${fields.text('encoding')} there and ${declared.encoding.id} here`
    return new RpcError('FAILED_PRECONDITION', `${what} is ${encodings}. Build both ends from one contract.`, {
      cause: error,
    })
  }
  const checking = receive(declared, frame, source, { code: 'INTERNAL', what })
  const attach = (checked: Awaited<typeof checking>): RpcError =>
    checked.error ?? declareError(error, reason, declared.payload, checked.value)
  return checking instanceof Promise ? checking.then(attach) : attach(checking)
}
