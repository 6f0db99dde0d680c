import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { exitCodeOf, onInterrupt } from './lifetime.js'
import { ROOT } from './programs.js'

/** @type {Set<import('node:child_process').ChildProcess>} */
const running = new Set()
let watching = false

/**
 * Starts a Node program that ends when this one does.
 * @param {string[]} args
 * @param {import('node:child_process').SpawnOptions} [options]
 */
export function startNode(args, options) {
  if (!watching) {
    watching = true
    onInterrupt((signal) => process.exit(exitCodeOf(signal)))
    process.on('exit', () => {
      for (const child of running) child.kill()
    })
  }
  const child = spawn(process.execPath, args, { cwd: ROOT, stdio: 'inherit', ...options })
  running.add(child)
  const exitCode = once(child, 'close').then(([code, signal]) => {
    running.delete(child)
    return signal ? exitCodeOf(signal) : Number(code)
  })
  return { child, exitCode }
}
