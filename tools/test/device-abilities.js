import { execFileSync } from 'node:child_process'
import { fileURLToPath } from 'node:url'

/** What a device may lack: the variable that tells the tests so, and the files that cannot do without it. */
const ABILITIES = {
  windows: {
    name: 'memory windows',
    variable: 'RDMA_RPC_TEST_WINDOWS',
    files: ['test/verbs/{lifetimes,windows}.verbs.test.js', 'test/verbs/close-orders.verbs.long.test.js'],
  },
  atomics: { name: 'atomics', variable: 'RDMA_RPC_TEST_ATOMICS', files: [] },
  maxSharedReceives: {
    name: 'shared receive queues',
    variable: 'RDMA_RPC_TEST_SHARED_RECEIVES',
    files: ['test/verbs/shared-receives.verbs.test.js'],
  },
}

// In a process of its own, so that the test runner never holds the device.
const PROBE = `
  import { createEventChannel } from 'rdma-rpc/verbs'
  const id = createEventChannel().createId()
  id.bind({ host: process.argv[1], port: 0 })
  console.log(JSON.stringify(id.verbs.limits))`

/**
 * Asks the host's device at that address what it lacks.
 * @param {string} address
 */
export function lacksOfDevice(address) {
  const cwd = fileURLToPath(new URL('../..', import.meta.url))
  const limits = JSON.parse(
    execFileSync(process.execPath, ['--input-type=module', '--eval', PROBE, address], { cwd, encoding: 'utf8' }),
  )
  const lacking = Object.entries(ABILITIES).flatMap(([limit, ability]) => (limits[limit] ? [] : ability))
  return {
    names: lacking.map(({ name }) => name),
    env: Object.fromEntries(lacking.map(({ variable }) => [variable, '0'])),
    files: lacking.flatMap(({ files }) => files),
  }
}
