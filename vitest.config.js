import { defineConfig } from 'vitest/config'
import { quickStart } from './test/support/quick-start.js'
import { labPool } from './tools/lab/vitest-pool.js'
import { hostDeviceAddress } from './tools/setup/host-device.js'
import { lacksOfDevice } from './tools/test/device-abilities.js'
import { PROJECTS } from './tools/test/projects.js'

const GENERATED = ['**/node_modules/**', '**/dist/**', '**/build/**']
const USES_ONLY_PUBLIC_API = /^conformance-(tcp|shm|rdma)$/
const MINUTE_MS = 60_000
const DAY_MINUTES = 24 * 60
const FUZZ_SCALE = Math.max(Number(process.env.RDMA_RPC_FUZZ_SCALE) || 1, 1)

const deviceAddress = hostDeviceAddress()
const deviceLacks = deviceAddress && lacksOfDevice(deviceAddress)

// A process takes seconds to start in a guest, so the files of a project share one. They run one after another,
// because they also share the device and its counters.
const ON_A_DEVICE = { isolate: false, maxWorkers: 1, sequence: { groupOrder: 1 } }

const softRoce = labPool()

const PLACEMENT = {
  device: { ...ON_A_DEVICE, pool: deviceAddress ? 'forks' : softRoce },
  rxe: { ...ON_A_DEVICE, pool: softRoce },
  siw: { ...ON_A_DEVICE, pool: labPool({ driver: 'siw' }) },
  lab: { maxWorkers: 2, sequence: { groupOrder: 2 } },
}

function configure({ name, include, exclude = [], env, needs, long, setup }) {
  // Timeouts only catch hangs: a test must pass on a loaded machine and under emulation.
  const minutes = String(include).includes('.long.') ? 60 : long ? 12 : needs ? 4 : 1
  const timeoutMs = Math.min(minutes * FUZZ_SCALE, DAY_MINUTES) * MINUTE_MS
  const lacks = needs === 'device' && deviceLacks
  return {
    test: {
      name,
      include: [include].flat(),
      exclude: [...GENERATED, ...exclude, ...(lacks ? lacks.files : [])],
      env: lacks ? { ...env, ...lacks.env, RDMA_RPC_TEST_HOST: deviceAddress } : env,
      testTimeout: timeoutMs,
      hookTimeout: timeoutMs,
      expect: { poll: { timeout: timeoutMs / 2 } },
      execArgv: ['--expose-gc', ...(USES_ONLY_PUBLIC_API.test(name) ? quickStart : [])],
      // Built packages load as they do for users, once and untransformed.
      server: { deps: { external: [/\/(dist|entries)\//] } },
      ...setup,
      ...PLACEMENT[needs],
    },
  }
}

export default defineConfig({ test: { teardownTimeout: MINUTE_MS, projects: PROJECTS.map(configure) } })
