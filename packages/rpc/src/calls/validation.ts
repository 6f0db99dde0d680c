import { type Code, type Frame, messageOf, RpcError } from '@rdma-rpc/core'
import type { StandardSchemaV1 } from '@standard-schema/spec'
import type { PayloadSpec } from '../contract/method-spec.js'
import { describeIssues, type MessageSource } from '../encoding/index.js'
import { isThenable } from './promises.js'

/** Names a received payload in errors. A bad input is the caller's fault, and a bad output the handler's. */
export interface Subject {
  readonly code: Code
  readonly what: string
}

export function inputOf(method: string): Subject {
  return { code: 'INVALID_ARGUMENT', what: `The input of ${method}` }
}

export function outputOf(method: string): Subject {
  return { code: 'INTERNAL', what: `The output of ${method}` }
}

export function decode({ encoding }: PayloadSpec, frame: Frame, source: MessageSource): unknown {
  return encoding.decode(frame.memory, frame.start, frame.end, frame.owned, source)
}

export function undecodable({ code, what }: Subject, cause: unknown): RpcError {
  const isOverLimit = cause instanceof RpcError && cause.code === 'RESOURCE_EXHAUSTED'
  return new RpcError(isOverLimit ? cause.code : code, `${what} cannot be decoded: ${messageOf(cause)}`, { cause })
}

export type Checked = { readonly value: unknown; readonly error?: undefined } | { readonly error: RpcError }

/** Stays synchronous where the schema is. It neither throws nor rejects. */
export function validate(schema: StandardSchemaV1, value: unknown, subject: Subject): Checked | Promise<Checked> {
  const judge = (result: StandardSchemaV1.Result<unknown>): Checked =>
    result.issues === undefined
      ? result
      : { error: new RpcError(subject.code, `${subject.what} is invalid: ${describeIssues(result.issues)}`) }
  const broke = (cause: unknown): Checked => ({
    error: new RpcError(subject.code, `${subject.what} is invalid: its schema threw.`, { cause }),
  })
  try {
    const result = schema['~standard'].validate(value)
    return isThenable(result) ? Promise.resolve(result).then(judge).catch(broke) : judge(result)
  } catch (cause) {
    return broke(cause)
  }
}

/** Decodes and validates. The frame is not used after it returns. */
export function receive(
  spec: PayloadSpec,
  frame: Frame,
  source: MessageSource,
  subject: Subject,
): Checked | Promise<Checked> {
  let value: unknown
  try {
    value = decode(spec, frame, source)
  } catch (cause) {
    return { error: undecodable(subject, cause) }
  }
  return spec.schema === undefined ? { value } : validate(spec.schema, value, subject)
}

export function whenChecked(checking: Checked | Promise<Checked>, listener: (checked: Checked) => void): void {
  if (checking instanceof Promise) checking.then(listener)
  else listener(checking)
}
