// Runs inside the guest: starts the commands that the host asks for, and reports their output and their end.
// Both directions are lines of JSON on the standard streams, which are a virtio port.
import { spawn } from 'node:child_process'
import { writeSync } from 'node:fs'
import { constants } from 'node:os'
import { createInterface } from 'node:readline'
import { deserialize, serialize } from 'node:v8'

/**
 * @typedef {{ type: 'start', id: number, command: string[], cwd: string, env: NodeJS.ProcessEnv,
 *   unprivileged: boolean, memlockKiB: number, ipc: boolean }} Start
 * @typedef {Start
 *   | { type: 'stdin' | 'message', id: number, base64: string }
 *   | { type: 'stdin-end', id: number }
 *   | { type: 'kill', id: number, signal: NodeJS.Signals }} Request
 * @typedef {{ type: 'ready' }
 *   | { type: 'stdout' | 'stderr' | 'message', id: number, base64: string }
 *   | { type: 'stdin-taken', id: number }
 *   | { type: 'exit', id: number, code: number }} Report
 */

/** How long a daemon that left its command's process group may keep that command's output open. */
const OUTPUT_GRACE_MS = 5000
/** Without IPC_LOCK, but free to use the host's files, whoever owns them: a checkout may lie under /root. */
const AS_NOBODY = [
  ...['setpriv', '--reuid=nobody', '--regid=nogroup', '--clear-groups'],
  ...['--inh-caps=+dac_override', '--ambient-caps=+dac_override', '--securebits=+no_setuid_fixup', '--'],
]

/** @type {Map<number, import('node:child_process').ChildProcess>} */
const children = new Map()

/** A command may end without reading all that it is sent. */
function ignoreLostInput() {}

/** @param {Report} message */
function report(message) {
  const line = Buffer.from(`${JSON.stringify(message)}\n`)
  for (let sent = 0; sent < line.length; ) sent += writeSync(1, line, sent)
}

/**
 * @param {number | undefined} leader
 * @param {NodeJS.Signals} signal
 */
function signalGroup(leader, signal) {
  try {
    if (leader) process.kill(-leader, signal)
  } catch {
    // The group has already ended.
  }
}

/** @param {Start} request */
function start({ id, command, cwd, env, unprivileged, memlockKiB, ipc }) {
  const args = ['-c', `ulimit -l ${memlockKiB} && exec "$@"`, 'lab', ...(unprivileged ? AS_NOBODY : []), ...command]
  const child = spawn('/bin/sh', args, {
    cwd,
    env,
    detached: true,
    stdio: ['pipe', 'pipe', 'pipe', ipc ? 'ipc' : 'ignore'],
    serialization: 'advanced',
  })
  children.set(id, child)
  for (const type of /** @type {const} */ (['stdout', 'stderr'])) {
    child[type]?.on('data', (chunk) => report({ type, id, base64: chunk.toString('base64') }))
  }
  child.on('message', (message) => report({ type: 'message', id, base64: serialize(message).toString('base64') }))
  child.stdin?.on('error', ignoreLostInput)
  child.on('error', (error) => refuse(id, error))
  child.on('exit', () => {
    signalGroup(child.pid, 'SIGKILL')
    setTimeout(() => [child.stdout, child.stderr].map((stream) => stream?.destroy()), OUTPUT_GRACE_MS).unref()
  })
  child.on('close', (code, signal) => {
    if (children.delete(id)) report({ type: 'exit', id, code: signal ? 128 + constants.signals[signal] : Number(code) })
  })
}

/**
 * @param {number} id
 * @param {unknown} error
 */
function refuse(id, error) {
  children.delete(id)
  report({ type: 'stderr', id, base64: Buffer.from(`Cannot start the command: ${error}\n`).toString('base64') })
  report({ type: 'exit', id, code: 126 })
}

/** @param {Request} request */
function handle(request) {
  const { id } = request
  const child = children.get(id)
  switch (request.type) {
    case 'start':
      try {
        return start(request)
      } catch (error) {
        return refuse(id, error)
      }
    case 'stdin':
      return child?.stdin?.write(request.base64, 'base64', () => report({ type: 'stdin-taken', id }))
    case 'stdin-end':
      return child?.stdin?.end()
    case 'message':
      return child?.send(deserialize(Buffer.from(request.base64, 'base64')), ignoreLostInput)
    case 'kill':
      return signalGroup(child?.pid, request.signal)
  }
}

createInterface({ input: process.stdin })
  .on('line', (line) => handle(JSON.parse(line)))
  .on('close', () => process.exit())
report({ type: 'ready' })
