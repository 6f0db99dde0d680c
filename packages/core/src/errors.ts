import { types } from 'node:util'

/** In gRPC's order: a code's number on the wire is its index plus one. */
export const codes = [
  'CANCELLED',
  'UNKNOWN',
  'INVALID_ARGUMENT',
  'DEADLINE_EXCEEDED',
  'NOT_FOUND',
  'ALREADY_EXISTS',
  'PERMISSION_DENIED',
  'RESOURCE_EXHAUSTED',
  'FAILED_PRECONDITION',
  'ABORTED',
  'OUT_OF_RANGE',
  'UNIMPLEMENTED',
  'INTERNAL',
  'UNAVAILABLE',
  'DATA_LOSS',
  'UNAUTHENTICATED',
] as const

/** The status codes of gRPC, with the same meanings. */
export type Code = (typeof codes)[number]

/**
 * Anything else that a handler throws is logged on the server and reaches the caller as a bare INTERNAL.
 * So does an error that escapes from a nested call, unless it is CANCELLED or DEADLINE_EXCEEDED.
 */
export class RpcError extends Error {
  readonly code: Code
  /** The name of an error that the method declares. */
  declare readonly reason?: string
  /** The data of an error that the method declares. */
  declare readonly data?: unknown

  constructor(code: Code, message: string, options?: ErrorOptions) {
    super(message, options)
    if (!codes.includes(code)) throw new TypeError(`${String(code)} is no status code. Use one of ${codes.join(', ')}.`)
    this.code = code
  }
}
// An assignment would throw where Error.prototype is frozen.
Object.defineProperty(RpcError.prototype, 'name', { value: 'RpcError', writable: true, configurable: true })

/** The text of anything that was thrown. */
export function messageOf(thrown: unknown): string {
  try {
    // In a sandbox such as Jest's, the errors of Node.js and of the addon have another realm's class.
    return thrown instanceof Error || types.isNativeError(thrown) ? String(thrown.message) : String(thrown)
  } catch {
    return 'an error that cannot be printed'
  }
}

/** Passes an RpcError through, and wraps anything else with what was being done. */
export function toRpcError(thrown: unknown, code: Code, doing: string): RpcError {
  return thrown instanceof RpcError ? thrown : new RpcError(code, `${doing}: ${messageOf(thrown)}`, { cause: thrown })
}

/** For a mistake in what a user passed. */
export function invalid(message: string): RpcError {
  return new RpcError('INVALID_ARGUMENT', message)
}

/** For bytes that no correct peer sends. It costs the peer its connection. */
export function protocolError(what: string): RpcError {
  return new RpcError('INTERNAL', `The peer broke the protocol: ${what}.`)
}

/** A size as error messages give it, such as `8 MiB`. */
export function formatBytes(bytes: number): string {
  const units = ['GiB', 'MiB', 'KiB']
  for (const [index, unit] of units.entries()) {
    const count = bytes / 1024 ** (units.length - index)
    if (count >= 1 && Number.isInteger(count * 4)) return `${count} ${unit}`
  }
  return `${bytes} bytes`
}

/** Returns a user's number if it is whole and in range. `name` is how the user wrote it. */
export function checkInteger(name: string, value: unknown, min: number, max = Number.MAX_SAFE_INTEGER): number {
  if (typeof value === 'number' && Number.isInteger(value) && value >= min && value <= max) return value
  const range = max === Number.MAX_SAFE_INTEGER ? `of at least ${min}` : `from ${min} to ${max}`
  const given = typeof value === 'number' ? value : `a value of type ${typeof value}`
  throw invalid(`${name} must be a whole number ${range}, not ${given}.`)
}
