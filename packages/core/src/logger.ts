import { inspect } from 'node:util'

/** A pino logger fits. */
export type Logger = Record<'debug' | 'info' | 'warn' | 'error', (fields: object, message: string) => void>

/**
 * For a class that a user's call or stream holds in a field, and that holds payloads, credentials or other calls.
 * The holder's own `toJSON` is not enough: `logger.info(call)` and `{ ...call }` take its fields one by one.
 */
export function keepOutOfLogs(kind: { name: string; prototype: object }): void {
  Object.defineProperties(kind.prototype, {
    toJSON: { value: () => undefined },
    [inspect.custom]: { value: () => `[${kind.name}]` },
  })
}
