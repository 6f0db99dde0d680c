import { isIP } from 'node:net'
import { constants } from 'node:os'
import { checkInteger, checkOptionNames, messageOf, type OptionNames } from '@rdma-rpc/core'
import { isSystemError, type SystemError } from '../addon.js'
import { explain } from './base/failures.js'

type ErrnoName = keyof typeof constants.errno

/** What an errno means for one call, as a cause and a remedy. */
export type Diagnosis = (code: string) => [why: string, remedy: string] | undefined

/** Checks a call's arguments, and reports its failures, in the name of the verb behind it. */
export class Verb {
  /** `doing` begins each message, as in `Cannot post a send`. */
  constructor(
    private readonly syscall: string,
    private readonly doing: string,
  ) {}

  error(code: ErrnoName, why: string, remedy?: string): SystemError {
    const message = `${this.doing}: ${why} (${this.syscall}: ${code}).${remedy === undefined ? '' : ` ${remedy}.`}`
    return Object.assign(new Error(message), { code, errno: -constants.errno[code], syscall: this.syscall })
  }

  /** Passes on what the addon threw, with its cause and remedy. */
  explain(cause: unknown, diagnose?: Diagnosis): SystemError {
    if (!isSystemError(cause)) return this.error('ENODEV', withoutFullStop(cause))
    const { code, errno, syscall } = cause
    const known = diagnose?.(code)
    const message = known
      ? `${this.doing}: ${known[0]} (${cause.message}). ${known[1]}.`
      : explain(cause, this.doing).message
    return Object.assign(new Error(message, { cause }), { code, errno, syscall })
  }

  call<Result>(native: () => Result, diagnose?: Diagnosis): Result {
    try {
      return native()
    } catch (thrown) {
      throw this.explain(thrown, diagnose)
    }
  }

  /** Turns what a check of the rest of the library throws into EINVAL. */
  check<Result>(check: () => Result): Result {
    try {
      return check()
    } catch (thrown) {
      throw this.error('EINVAL', withoutFullStop(thrown))
    }
  }

  integer(name: string, value: unknown, min: number, max?: number): number {
    return this.check(() => checkInteger(name, value, min, max))
  }

  /** `min` may be negative for a value that is taken modulo 2 ** 64. */
  uint64(name: string, value: unknown, min = 0n): bigint {
    if (typeof value === 'bigint' && value >= min && value < 1n << 64n) return value
    throw this.error('EINVAL', `${name} must be a bigint that fits in 64 bits, not ${describe(value)}`)
  }

  /** Default false. */
  flag(name: string, value: unknown): boolean {
    if (value === undefined || typeof value === 'boolean') return value === true
    throw this.error('EINVAL', `${name} must be true or false, not ${describe(value)}`)
  }

  object<Value extends object>(name: string, value: Value): Value {
    if (typeof value === 'object' && value !== null) return value
    throw this.error('EINVAL', `${name} must be an object, not ${describe(value)}`)
  }

  options<Options extends object>(options: Options, names: NoInfer<OptionNames<Options>>): Options {
    this.object('the options', options)
    return this.check(() => checkOptionNames('this call', options, names))
  }

  /** Of a call that waits. Throws the reason of one that has aborted. */
  signal(options: { signal?: AbortSignal } | undefined): AbortSignal | undefined {
    const signal = options === undefined ? undefined : this.options(options, { signal: true }).signal
    if (signal !== undefined && !(signal instanceof AbortSignal))
      throw this.error('EINVAL', 'signal must be an AbortSignal')
    signal?.throwIfAborted()
    return signal
  }

  ip(name: string, value: unknown): string {
    if (typeof value === 'string' && isIP(value) !== 0) return value
    const why = `${name} must be an IP address, not ${describe(value)}`
    throw this.error('EINVAL', why, 'Resolve a name with lookup() of node:dns first')
  }
}

function withoutFullStop(thrown: unknown): string {
  return messageOf(thrown).replace(/\.$/, '')
}

function describe(value: unknown): string {
  if (typeof value === 'string') return JSON.stringify(value)
  if (typeof value === 'bigint') return `${value}n`
  if (typeof value === 'number' || value === undefined || value === null) return String(value)
  return `a value of type ${typeof value}`
}
