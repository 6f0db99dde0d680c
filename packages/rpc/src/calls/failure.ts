import { RpcError } from '@rdma-rpc/core'
import { declareError } from '../contract/contract.js'
import type { MethodSpec } from '../contract/method-spec.js'
import { shorten } from '../encoding/faults.js'
import type { MessageSource } from '../encoding/index.js'
import { whyUnsendable } from '../encoding/path-fault.js'
import { discardMoves } from '../memory/move.js'
import { capture, type Encoded, withoutSpans } from '../messages/encoded.js'
import { type Checked, PayloadReader } from '../messages/payload-reader.js'
import type { ReceivedFailure } from '../messages/received.js'
import { isMeantForPeer, publicCode, wasLogged } from '../support/nested-errors.js'
import type { CallHost, HandlerHost } from './host.js'
import { adapt } from './peer-schemas.js'

/** Says which payload could not be sent. The encoding's own message has the path within it. */
export function unsendable(what: string, cause: unknown): RpcError {
  const code = cause instanceof RpcError ? cause.code : 'INVALID_ARGUMENT'
  return new RpcError(code, `${what} cannot be sent: ${whyUnsendable(cause)}`, { cause })
}

/** The same for a handler's payload, which is no fault of the caller's argument. */
export function unsendableOutput(spec: MethodSpec, cause: unknown, { logger }: CallHost): RpcError {
  // A caller that has given the call up declines its spans, and that answer can overtake the cancellation.
  if (cause instanceof RpcError && cause.code === 'CANCELLED') return cause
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

export function sendFailure(host: HandlerHost, callId: number, error: RpcError, spec: MethodSpec): void {
  const { sender } = host
  const { reason } = error
  const encoding = reason === undefined ? undefined : spec.errors.get(reason)?.encoding
  if (reason === undefined || encoding === undefined) {
    sender.sendError(callId, error)
    return
  }
  let data: Encoded
  try {
    data = withoutSpans(capture(encoding.write, error.data, sender.maxDepth))
    sender.check(data)
  } catch (cause) {
    discardMoves(error.data)
    sender.sendError(callId, unsendableOutput(spec, cause, host))
    return
  }
  sender.sendError(callId, error, { reason, encoding, data })
  data.release()
}

/** A reason that this build does not declare arrives without its data. */
export function decodeFailure(
  { error, declared: received }: ReceivedFailure,
  spec: MethodSpec,
  source: MessageSource,
): RpcError | Promise<RpcError> {
  if (received === undefined) return error
  const { reason, encodingId, schema, payload } = received
  const declared = spec.errors.get(reason)
  if (declared === undefined) return Object.assign(error, { reason })
  const what = `The data of the error ${reason} of ${spec.name}`
  const differs = encodingId !== declared.encoding.id
  if (differs && (declared.encoding.description === undefined || schema === undefined)) {
    const encodings = `${shorten(encodingId, 200)} there and ${declared.encoding.id} here`
    return new RpcError('FAILED_PRECONDITION', `${what} is ${encodings}. Build both ends from one contract.`, {
      cause: error,
    })
  }
  const data = differs ? adapt(declared, schema, what) : declared
  if (data instanceof RpcError) return new RpcError(data.code, data.message, { cause: error })
  const checking = new PayloadReader(data, source, 'INTERNAL', what).readIsolated(payload)
  const attach = (checked: Checked): RpcError =>
    checked.error ?? declareError(error, reason, declared.payload, checked.value)
  return checking instanceof Promise ? checking.then(attach) : attach(checking)
}
