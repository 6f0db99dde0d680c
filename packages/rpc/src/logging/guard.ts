import { invalid, type Logger } from '@rdma-rpc/core'
import { runGuarded } from '../support/promises.js'
import { defaultLogger } from './default-logger.js'
import { printableFields, printableText } from './printable.js'
import { type LogMethod, limitRate } from './rate-limit.js'

const reportBrokenLogger = guard(defaultLogger, 'error', () => {})

/** What the library logs through, whichever logger it has: no method throws, floods or passes on raw text. */
export function guardLogger(logger: Logger = defaultLogger): Logger {
  const checked = (level: keyof Logger): LogMethod => {
    if (typeof logger?.[level] !== 'function') throw invalid(`logger needs a ${level} method, as a pino logger has.`)
    return guardLevel(logger, level)
  }
  return { debug: checked('debug'), info: checked('info'), warn: checked('warn'), error: checked('error') }
}

/** One method of `guardLogger`. The library logs from places that must not throw, such as finalizers. */
export function guardLevel(logger: Logger | undefined, level: keyof Logger): LogMethod {
  return guard(logger ?? defaultLogger, level, (err, unlogged) =>
    reportBrokenLogger({ err, unlogged }, 'The logger threw.'),
  )
}

function guard(logger: Logger, level: keyof Logger, onFailure: (thrown: unknown, message: string) => void): LogMethod {
  const log: LogMethod = (fields, message) =>
    runGuarded(
      () => logger[level](printableFields(fields), printableText(message)),
      (thrown) => onFailure(thrown, message),
    )
  // Whoever turns on `debug` wants every line.
  return level === 'debug' ? log : limitRate(log)
}
