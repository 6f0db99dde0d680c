import { constants } from 'node:os'

const PARENT_CHECK_MS = 500

/**
 * Calls `stop` on Ctrl-C, on a request to end, and when the parent has died: npm passes on no SIGKILL.
 * @param {(signal: NodeJS.Signals) => void} stop
 */
export function onInterrupt(stop) {
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, stop)
  const parent = process.ppid
  setInterval(() => process.ppid !== parent && stop('SIGHUP'), PARENT_CHECK_MS).unref()
}

/**
 * The exit code by which shells report a signal.
 * @param {NodeJS.Signals} signal
 */
export function exitCodeOf(signal) {
  return 128 + constants.signals[signal]
}
