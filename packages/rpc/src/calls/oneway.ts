import type { RpcError } from '@rdma-rpc/core'
import type { MethodSpec } from '../contract/method-spec.js'
import type { Session } from '../session/session.js'
import { connectionLost } from './caller.js'
import { fromCall, unsendable } from './failure.js'

const sent = Promise.resolve()

/** A one-way message without options or middleware, while its window is open. */
export function sendPlainOneway(session: Session, spec: MethodSpec, input: unknown): Promise<void> {
  const { caller, tally } = session
  tally.calls++
  try {
    const waiting = caller.oneways.write(spec.input.encoding, input, caller.methodIdOf(spec))
    if (waiting !== undefined) {
      return new Promise((resolve, reject) => {
        waiting.listener = (error) => {
          tally.end(error !== undefined)
          if (error === undefined) resolve()
          else reject(fromCall(notSent(session, spec, error)))
        }
      })
    }
  } catch (cause) {
    tally.end(true)
    return Promise.reject(fromCall(notSent(session, spec, cause)))
  }
  tally.endedCalls++
  return sent
}

export function notSent(session: Session, spec: MethodSpec, cause: unknown): RpcError {
  return session.closedBy === undefined
    ? unsendable(`The input of ${spec.name}`, cause)
    : connectionLost(spec, session.closedBy)
}
