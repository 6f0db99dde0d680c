import { createRequire } from 'node:module'
import { type Logger, messageOf } from '@rdma-rpc/core'
import type { pino as Pino } from 'pino'
import { runGuarded } from './support/promises.js'

let standardError: Logger | undefined

/** Loading pino takes tens of milliseconds, which a program that never logs should not pay. */
function loaded(): Logger {
  if (standardError === undefined) {
    const pino: typeof Pino = createRequire(import.meta.url)('pino')
    standardError = pino({ name: 'rdma-rpc', level: 'warn' }, { write })
  }
  return standardError
}

/** When the reader of a pipe has gone, an 'error' event follows the callback, and unheard would end the process. */
function write(line: string): void {
  const { stderr } = process
  stderr.write(line, (error) => {
    if (error && stderr.listenerCount('error') === 0) stderr.once('error', () => {})
  })
}

function log(level: 'warn' | 'error', fields: { err?: unknown }, message: string): void {
  const logger = loaded()
  try {
    logger[level](fields, message)
  } catch {
    // `err` is whatever user code threw. pino writes a mark on it and runs its getters, and either can fail.
    logger[level]({ ...fields, err: { message: messageOf(fields.err) } }, message)
  }
}

/** Warnings and errors, as pino's lines of JSON on standard error. */
export const defaultLogger: Logger = {
  debug() {},
  info() {},
  warn: (fields, message) => log('warn', fields, message),
  error: (fields, message) => log('error', fields, message),
}

/** One method of a user's logger. The library logs from places that must not throw, such as finalizers. */
export function guardLevel(logger: Logger, level: keyof Logger): Logger['warn'] {
  return (fields, message) => {
    const report = (err: unknown): void => defaultLogger.error({ err, unlogged: message }, 'The logger threw.')
    runGuarded(() => logger[level](fields, message), report)
  }
}
