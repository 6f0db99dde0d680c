import { spawn } from 'node:child_process'
import { existsSync, readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { ToolError, withSystemFolders } from '../setup/programs.js'
import { GuestProcess } from './guest-process.js'
import { qemuArguments } from './qemu.js'

/**
 * @typedef {{ address: string, device: string, interface: string }} Card
 *
 * @typedef {object} CommandOptions
 * @property {NodeJS.ProcessEnv} [env] Added to this process's environment.
 * @property {string} [cwd] Default: this process's working directory.
 * @property {boolean} [unprivileged] Runs as `nobody`, not as root.
 * @property {number} [memlockKiB] The locked-memory limit, which binds only an unprivileged command. Default 8192.
 * @property {boolean} [ipc] Gives a Node program `process.send`, as `fork` does.
 * @property {boolean} [echo] Copies the output to this process's own, as it comes.
 */

const BOOT_TIMEOUT_MS = 600_000
const CONSOLE_LINES_SHOWN = 30

/** A running virtual machine with one RDMA device for each card. */
export class Guest {
  #qemu
  #folder
  #exited
  #qemuErrors = ''
  #nextId = 0
  /** @type {Map<number, GuestProcess>} */
  #processes = new Map()
  /** @type {Error | undefined} */
  #stopReason

  /**
   * @param {import('./qemu.js').Machine} machine
   * @param {[Card, ...Card[]]} cards
   */
  constructor(machine, cards) {
    const [network] = cards
    this.cards = cards
    this.address = network.address
    this.device = network.device
    this.interface = network.interface
    this.#folder = machine.folder
    // The kernel ends QEMU when this process dies, even by SIGKILL. In a session of its own it misses Ctrl-C,
    // which is for the command inside.
    const command = ['--pdeathsig', 'KILL', 'qemu-system-x86_64', ...qemuArguments(machine)]
    this.#qemu = spawn('setpriv', command, { detached: true })
    this.#qemu.stderr.on('data', (chunk) => (this.#qemuErrors += chunk))
    this.#qemu.on('error', (error) => (this.#qemuErrors += error.message))
    this.#qemu.stdin.on('error', () => this.#qemu.kill('SIGKILL'))
    /** @type {Promise<Error>} */
    this.#exited = new Promise((resolve) => this.#qemu.on('close', () => resolve(this.#cleanUp())))
    /** @type {Promise<void>} */
    this.ready = new Promise((resolve, reject) => {
      const timer = setTimeout(() => this.#halt(this.#failure('The guest did not boot in time')), BOOT_TIMEOUT_MS)
      this.#exited.then(reject).then(() => clearTimeout(timer))
      this.#readReports(() => resolve(clearTimeout(timer)))
    })
  }

  /**
   * Starts a command: an array is a program and its arguments, and a string is a line for `sh`.
   * @param {string | string[]} command
   * @param {CommandOptions} [options]
   */
  start(command, options = {}) {
    const { env, cwd = process.cwd(), unprivileged = false, memlockKiB = 8192, ipc = false, echo = false } = options
    if (this.#stopReason) throw this.#stopReason
    const id = this.#nextId++
    const started = new GuestProcess(id, (request) => this.#send(request), echo)
    this.#processes.set(id, started)
    const lab = {
      PATH: withSystemFolders(env?.PATH ?? process.env.PATH),
      RDMA_RPC_LAB: '1',
      RDMA_RPC_TEST_HOST: this.address,
    }
    this.#send({
      type: 'start',
      id,
      command: typeof command === 'string' ? ['sh', '-c', command] : command,
      cwd,
      env: { ...process.env, ...(unprivileged && { HOME: '/tmp' }), ...env, ...lab },
      unprivileged,
      memlockKiB,
      ipc,
    })
    return started
  }

  /**
   * Runs a command to its end, with no input.
   * @param {string | string[]} command
   * @param {CommandOptions} [options]
   */
  async run(command, options) {
    const started = this.start(command, options)
    started.stdin.end()
    return started.result
  }

  get running() {
    return !this.#stopReason
  }

  /** What the guest's kernel has printed: only errors, as it boots quietly. */
  console() {
    const log = join(this.#folder, 'console.log')
    return existsSync(log) ? readFileSync(log, 'utf8') : ''
  }

  /** Pulls the plug. */
  async stop() {
    this.#halt(new ToolError('The guest was stopped.'))
    await this.#exited
  }

  /** @param {import('./guest/agent.js').Request} request */
  #send(request) {
    if (!this.#stopReason) this.#qemu.stdin.write(`${JSON.stringify(request)}\n`)
  }

  /** @param {() => void} onReady */
  #readReports(onReady) {
    createInterface({ input: this.#qemu.stdout }).on('line', (line) => {
      // A guest that dies in the middle of a report leaves a line without its end.
      if (!line.endsWith('}')) return
      /** @type {import('./guest/agent.js').Report} */
      const report = JSON.parse(line)
      if (report.type === 'ready') return onReady()
      this.#processes.get(report.id)?.receive(report)
      if (report.type === 'exit') this.#processes.delete(report.id)
    })
  }

  /** @param {Error} reason */
  #halt(reason) {
    this.#stopReason ??= reason
    this.#qemu.kill('SIGKILL')
  }

  /** @param {string} what */
  #failure(what) {
    const lastLines = this.console().split('\n').slice(-CONSOLE_LINES_SHOWN).join('\n')
    return new ToolError(`${what}. QEMU and the guest's console said:\n${this.#qemuErrors}${lastLines}`)
  }

  #cleanUp() {
    this.#stopReason ??= this.#failure('The guest stopped by itself')
    for (const running of this.#processes.values()) running.abandon(this.#stopReason)
    rmSync(this.#folder, { recursive: true, force: true })
    return this.#stopReason
  }
}
