import { type Code, RpcError } from '@rdma-rpc/core'

const nestedErrors = new WeakSet<object>()
const loggedErrors = new WeakSet<object>()

/** Marks the error of an outgoing call: it describes that call, so a handler does not pass it on by accident. */
export function fromCall<T>(error: T): T {
  if (error instanceof RpcError) nestedErrors.add(error)
  return error
}

/** Whether it was made here, so that whoever threw it meant the peer to read it. */
export function isMeantForPeer(thrown: unknown): thrown is RpcError {
  return thrown instanceof RpcError && !nestedErrors.has(thrown)
}

/** The code that a caller gets for what its handler threw. */
export function publicCode(thrown: unknown): Code {
  if (!(thrown instanceof RpcError)) return 'INTERNAL'
  const passesOn = !nestedErrors.has(thrown) || thrown.code === 'CANCELLED' || thrown.code === 'DEADLINE_EXCEEDED'
  return passesOn ? thrown.code : 'INTERNAL'
}

/** For an error that fails many calls, and should be in the log only once. */
export function markLogged(thrown: unknown): void {
  if (thrown instanceof Object) loggedErrors.add(thrown)
}

export function wasLogged(thrown: unknown): boolean {
  return loggedErrors.has(thrown as object)
}
