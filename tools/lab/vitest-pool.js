import { GuestWorker } from './guest-worker.js'
import { startGuest } from './index.js'

/**
 * A vitest pool whose workers run in a guest. Finding, compiling and reporting tests stay on the host, where they
 * are many times faster. Projects that share the pool share one boot.
 * @param {import('./index.js').GuestOptions} [guestOptions]
 * @returns {import('vitest/node').PoolRunnerInitializer}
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

  return {
    name: GuestWorker.poolName,
    createPoolWorker(options) {
      if (!booting) {
        options.project.vitest.onClose(async () => {
          await Promise.all(workersStopped)
          await booting?.then(
            (guest) => guest.stop(),
            () => {},
          )
        })
      }
      const worker = new GuestWorker(options, runningGuest())
      workersStopped.push(new Promise((resolve) => worker.once('stopped', resolve)))
      return worker
    },
  }
}
