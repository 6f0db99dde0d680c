import { type Code, messageOf, RpcError } from '@rdma-rpc/core'
import { describeValue, formatPath } from './faults.js'

type Path = readonly PropertyKey[]

/** A failure within a value. Each container adds its step as the stack unwinds, so a walk that succeeds tracks no path. */
export class PathFault {
  /** Both run from the root to the failure. */
  readonly path: PropertyKey[] = []
  readonly containers: unknown[] = []

  constructor(readonly toError: (path: Path, containers: readonly unknown[]) => RpcError) {}
}

/** For a `catch` around a container's members. Returns what to throw. */
export function within(thrown: unknown, step: PropertyKey, container?: object): unknown {
  if (thrown instanceof PathFault) {
    thrown.path.unshift(step)
    thrown.containers.unshift(container)
  }
  return thrown
}

/** Writes or reads one member of a container. */
export function atStep<Coder, Result>(
  step: PropertyKey,
  run: (coder: Coder, value: unknown) => Result,
  coder: Coder,
  value?: unknown,
): Result {
  try {
    return run(coder, value)
  } catch (thrown) {
    throw within(thrown, step)
  }
}

/** For the `catch` around a whole walk. Returns what to throw. */
export function withPath(thrown: unknown): unknown {
  return thrown instanceof PathFault ? thrown.toError(thrown.path, thrown.containers) : thrown
}

const cannotSend = 'Cannot send '

/** The message of a failure to encode, for a sentence that has already said that something cannot be sent. */
export function whyUnsendable(cause: unknown): string {
  const message = messageOf(cause)
  return message.startsWith(cannotSend) ? message.slice(cannotSend.length) : message
}

export function unsendable(why: string, code: Code = 'INVALID_ARGUMENT', options?: ErrorOptions): PathFault {
  return new PathFault((path) => new RpcError(code, `${cannotSend}${formatPath(path)}: ${why}`, options))
}

/** `what` continues a sentence that begins with the path. */
export function unreadable(what: string): PathFault {
  return new PathFault((path) => new RpcError('INVALID_ARGUMENT', `${formatPath(path)} ${what}`))
}

/** For a value that its schema does not take. `expects` completes "it must be …". */
export function misfit(expects: string, given: unknown): PathFault {
  return unsendable(`it must be ${expects}, not ${describeValue(given)}.`)
}

/** A cycle always runs into a limit, so it is looked for only then. `innermost` is the container that was to be entered. */
export function overLimit(why: string, code: Code, innermost?: object): PathFault {
  return new PathFault((path, containers) => {
    const chain = [...containers, innermost]
    const level = chain.findIndex((container, at) => container !== undefined && chain.indexOf(container) < at)
    if (level < 0) return unsendable(why, code).toError(path, containers)
    const target = formatPath(path.slice(0, chain.indexOf(chain[level])))
    return unsendable(`it refers back to ${target}, and a cycle cannot travel.`).toError(path.slice(0, level), [])
  })
}
