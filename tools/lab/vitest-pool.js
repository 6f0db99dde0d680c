import { EventEmitter, once } from 'node:events'
import { join } from 'node:path'
import { startGuest } from './index.js'

/** @typedef {import('vitest/node').PoolWorker} PoolWorker */
/**
 * @typedef {import('vitest/node').PoolRunnerInitializer & {
 *   guestFor(vitest: import('vitest/node').Vitest): Promise<import('./guest.js').Guest>
 * }} LabPool
 */

/**
 * A vitest pool whose workers run in a guest. Finding, compiling and reporting tests stay on the host, where they
 * are many times faster. Projects that share the pool share one boot.
 * @param {import('./index.js').GuestOptions} [guestOptions]
 * @returns {LabPool}
 */
export function labPool(guestOptions = {}) {
  /** @type {Promise<import('./guest.js').Guest> | undefined} */
  let booting
  /** @type {Promise<unknown>[]} */
  const workersStopped = []

  /** A test that takes its guest down does not fail the files after it. */
  const runningGuest = () => {
    const boot = () => startGuest(guestOptions)
    booting = booting?.then((guest) => (guest.running ? guest : boot())) ?? boot()
    return booting
  }

  /** @param {import('vitest/node').Vitest} vitest */
  const guestFor = (vitest) => {
    if (!booting) {
      vitest.onClose(async () => {
        await Promise.allSettled(workersStopped)
        await booting?.then(
          (guest) => guest.stop(),
          () => {},
        )
      })
    }
    return runningGuest()
  }

  return {
    name: GuestWorker.poolName,
    guestFor,
    createPoolWorker(options) {
      const worker = new GuestWorker(options, guestFor(options.project.vitest))
      workersStopped.push(once(worker, 'stopped'))
      return worker
    },
  }
}

/** @implements {PoolWorker} */
class GuestWorker extends EventEmitter {
  static poolName = 'lab'
  name = GuestWorker.poolName
  #options
  #booting
  /** @type {import('./guest-process.js').GuestProcess | undefined} */
  #process

  /**
   * @param {import('vitest/node').PoolOptions} options
   * @param {Promise<import('./guest.js').Guest>} booting
   */
  constructor(options, booting) {
    super()
    this.#options = options
    this.#booting = booting
  }

  async start() {
    const { distPath, execArgv, env } = this.#options
    const guest = await this.#booting
    const command = [process.execPath, ...execArgv, join(distPath, 'workers/forks.js')]
    this.#process = guest.start(command, { env, ipc: true, echo: true })
    this.#process.on('message', (message) => this.emit('message', message))
    this.#process.result.then(
      ({ code }) => this.#fail(new Error(`The test process exited with code ${code}.\n${guest.console()}`)),
      (error) => this.#fail(error),
    )
  }

  async stop() {
    const stopping = this.#process
    this.#process = undefined
    stopping?.kill('SIGKILL')
    await Promise.allSettled([stopping?.result])
    this.emit('stopped')
  }

  /** @param {unknown} message */
  send(message) {
    this.#process?.send(message)
  }

  /** @param {unknown} message */
  deserialize(message) {
    return message
  }

  /** @param {Error} error */
  #fail(error) {
    if (this.#process) this.emit('error', error)
  }
}
