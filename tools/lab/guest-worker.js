import { EventEmitter } from 'node:events'
import { join } from 'node:path'

/** @typedef {import('vitest/node').PoolWorker} PoolWorker */

const START_TIMEOUT_MS = 600_000
const STARTED = { __vitest_worker_response__: true, type: 'started' }

/**
 * A vitest worker in a guest. Vitest gives a worker 90 seconds to start, which is too few for a boot on a busy
 * machine. So this one says at once that it has started, and holds the requests back until that is true.
 * @implements {PoolWorker}
 */
export class GuestWorker extends EventEmitter {
  static poolName = 'lab'
  name = GuestWorker.poolName
  #options
  #booting
  /** @type {import('./guest-process.js').GuestProcess | undefined} */
  #process
  /** @type {unknown[] | undefined} */
  #heldRequests = []
  /** @type {NodeJS.Timeout | undefined} */
  #startTimer
  #stopped = false

  /**
   * @param {import('vitest/node').PoolOptions} options
   * @param {Promise<import('./guest.js').Guest>} booting
   */
  constructor(options, booting) {
    super()
    this.#options = options
    this.#booting = booting
    // A failed boot is reported by #run, which may come later.
    booting.catch(() => {})
  }

  async start() {}

  async stop() {
    this.#stopped = true
    clearTimeout(this.#startTimer)
    this.#process?.kill('SIGKILL')
    await Promise.allSettled([this.#process?.result])
    this.emit('stopped')
  }

  /** @param {import('vitest/node').WorkerRequest} request */
  send(request) {
    if (request.type === 'start') {
      this.emit('message', STARTED)
      // A turn later vitest listens for the worker's errors.
      setImmediate(() => this.#run(request).catch((error) => this.#fail(error)))
    } else if (this.#heldRequests) {
      this.#heldRequests.push(request)
    } else {
      this.#process?.send(request)
    }
  }

  /** @param {unknown} message */
  deserialize(message) {
    return message
  }

  /** @param {unknown} startRequest */
  async #run(startRequest) {
    const guest = await this.#booting
    if (this.#stopped) return
    const { distPath, execArgv, env } = this.#options
    const command = [process.execPath, ...execArgv, join(distPath, 'workers/forks.js')]
    this.#startTimer = setTimeout(() => this.#fail(new Error('The test process did not start.')), START_TIMEOUT_MS)
    this.#process = guest.start(command, { env, ipc: true, echo: true })
    this.#process.on('message', (message) => this.#receive(message))
    this.#process.send(startRequest)
    const { code } = await this.#process.result
    throw new Error(`The test process exited with code ${code}.\n${guest.console()}`)
  }

  /** @param {{ type?: string, error?: unknown }} message */
  #receive(message) {
    if (!this.#heldRequests || message.type !== STARTED.type) return void this.emit('message', message)
    clearTimeout(this.#startTimer)
    if (message.error) return this.#fail(new Error('The test process failed to start.', { cause: message.error }))
    for (const request of this.#heldRequests) this.#process?.send(request)
    this.#heldRequests = undefined
  }

  /** @param {Error} error */
  #fail(error) {
    if (!this.#stopped) this.emit('error', error)
  }
}
