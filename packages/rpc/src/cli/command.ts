import { parseArgs } from 'node:util'
import { messageOf } from '@rdma-rpc/core'
import type { Output } from './output.js'

/** The command line is wrong, and nothing was tried. */
export class UsageError extends Error {}

export const exitCodes = {
  ok: 0,
  /** The command ran, and what it looked at is not well. */
  unhealthy: 1,
  usage: 2,
  /** Plus gRPC's number for the status code, as grpcurl does. */
  statusBase: 64,
} as const

export interface Flag {
  /** Stands for its value in the help. A flag without one is a switch. */
  readonly value?: string
  readonly short?: string
  readonly help: string
}

export interface Command {
  readonly name: string
  readonly operands: { readonly usage: string; readonly min: number; readonly max: number }
  readonly summary: string
  readonly details: string
  readonly flags: Readonly<Record<string, Flag>>
  /** Resolves to the exit code. */
  run(given: Arguments, output: Output): Promise<number>
}

const commonFlags: Record<string, Flag> = {
  json: { help: 'Print JSON, one value a line' },
  help: { short: 'h', help: 'Show this text' },
}

/** What follows a command's name. */
export class Arguments {
  readonly operands: readonly string[]
  private readonly values: Record<string, unknown>

  constructor(command: Command, args: string[]) {
    // Node.js has already replaced an argument's invalid bytes with this character.
    if (args.some((arg) => arg.includes('\uFFFD'))) {
      throw new UsageError('An argument is not UTF-8. Use a UTF-8 locale; if you mean U+FFFD, write \\ufffd in JSON.')
    }
    const options = Object.entries({ ...command.flags, ...commonFlags }).map(([name, { value, short }]) => [
      name,
      { type: value === undefined ? 'boolean' : 'string', multiple: value !== undefined, ...(short && { short }) },
    ])
    try {
      const parsed = parseArgs({ args, options: Object.fromEntries(options), allowPositionals: true })
      this.operands = parsed.positionals
      this.values = parsed.values
    } catch (cause) {
      throw new UsageError(messageOf(cause).replaceAll('\n', ' '))
    }
    const { usage, min, max } = command.operands
    if (!this.has('help') && (this.operands.length < min || this.operands.length > max)) {
      throw new UsageError(`${command.name} takes ${usage || 'options only'}.`)
    }
  }

  has(flag: string): boolean {
    return this.values[flag] !== undefined
  }

  all(flag: string): string[] {
    return (this.values[flag] as string[] | undefined) ?? []
  }

  last(flag: string): string | undefined {
    return this.all(flag).at(-1)
  }

  count(flag: string, max: number): number | undefined {
    const text = this.last(flag)
    if (text === undefined) return undefined
    if (/^[1-9]\d*$/.test(text) && Number(text) <= max) return Number(text)
    throw new UsageError(`--${flag} takes a whole number from 1 to ${max}, not ${JSON.stringify(text)}.`)
  }

  /** The error does not repeat what was given, which may be a secret. */
  pairs(flag: string): [key: string, value: string][] {
    return this.all(flag).map((pair) => {
      const at = pair.indexOf('=')
      if (at < 1) throw new UsageError(`--${flag} takes a key, an equals sign and a value.`)
      return [pair.slice(0, at), pair.slice(at + 1)]
    })
  }
}

export function helpOf({ name, operands, summary, details, flags }: Command): string {
  const rows = Object.entries({ ...flags, ...commonFlags }).map(([flag, { value, short, help }]) => {
    const spelling = `${short ? `-${short}, ` : ''}--${flag} ${value ?? ''}`
    return `  ${spelling.padEnd(28)} ${help}`
  })
  const usage = `Usage: rdma-rpc ${name} [options] ${operands.usage}`.trimEnd()
  return [usage, '', `${summary}.`, details, '', ...rows].join('\n')
}
