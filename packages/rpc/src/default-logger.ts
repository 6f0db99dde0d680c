import { createRequire } from 'node:module'
import type { Logger } from '@rdma-rpc/core'
import type { pino as Pino } from 'pino'

let standardError: Logger | undefined

/** Loading pino takes tens of milliseconds, which a program that never logs should not pay. */
function loaded(): Logger {
  if (standardError === undefined) {
    const pino: typeof Pino = createRequire(import.meta.url)('pino')
    standardError = pino({ name: 'rdma-rpc', level: 'warn' }, process.stderr)
  }
  return standardError
}

/** Warnings and errors, as pino's lines of JSON on standard error. */
export const defaultLogger: Logger = {
  debug() {},
  info() {},
  warn: (fields, message) => loaded().warn(fields, message),
  error: (fields, message) => loaded().error(fields, message),
}
