import { createRequire } from 'node:module'
import { type Logger, lacksDescriptors, messageOf } from '@rdma-rpc/core'
import type { pino as Pino } from 'pino'

const name = 'rdma-rpc'
const levelNumbers = { warn: 40, error: 50 }
type Level = keyof typeof levelNumbers

/** Node.js queues without limit what the reader of a pipe has not taken yet. */
const maxUnreadBytes = 1024 * 1024

let pinoLogger: Logger | undefined
let droppedLines = 0

/**
 * Loading pino takes tens of milliseconds, which a program that never logs should not pay. It is not tried without a
 * free descriptor, since Node.js would remember the package as missing.
 */
function loadPino(): Logger | undefined {
  if (pinoLogger === undefined && !lacksDescriptors()) {
    const pino: typeof Pino = createRequire(import.meta.url)('pino')
    pinoLogger = pino({ name, level: 'warn' }, { write })
  }
  return pinoLogger
}

/** When the reader of a pipe has gone, an 'error' event follows the callback, and unheard would end the process. */
function write(line: string): void {
  const { stderr } = process
  stderr.write(line, (error) => {
    if (error && stderr.listenerCount('error') === 0) stderr.once('error', () => {})
  })
}

function log(level: Level, fields: object, message: string): void {
  if (process.stderr.writableLength > maxUnreadBytes) {
    droppedLines++
    return
  }
  if (droppedLines > 0) format('warn', { count: droppedLines }, 'Log lines were dropped: standard error was not read.')
  droppedLines = 0
  format(level, fields, message)
}

function format(level: Level, fields: { err?: unknown; count?: number }, message: string): void {
  try {
    const logger = loadPino()
    if (logger !== undefined) return void logger[level](fields, message)
  } catch {
    // `err` is whatever user code threw. pino writes a mark on it and runs its getters, and either can fail.
  }
  const err = 'err' in fields ? { message: messageOf(fields.err) } : undefined
  const line = { level: levelNumbers[level], time: Date.now(), pid: process.pid, name, ...fields, err, msg: message }
  write(`${JSON.stringify(line)}\n`)
}

/** Warnings and errors, as pino's lines of JSON on standard error. */
export const defaultLogger: Logger = {
  debug() {},
  info() {},
  warn: (fields, message) => log('warn', fields, message),
  error: (fields, message) => log('error', fields, message),
}
