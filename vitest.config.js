import { defineConfig } from 'vitest/config'

const UNIT = '**/*.test.{ts,js}'
const VERBS = '**/*.verbs.test.{ts,js}'
const LAB = '**/*.lab.test.{ts,js}'
const LONG = '**/*.long.test.{ts,js}'
const LONG_VERBS = '**/*.verbs.long.test.{ts,js}'
const CONFORMANCE = 'test/conformance/**/*.test.js'
const GENERATED = ['**/node_modules/**', '**/dist/**', '**/build/**']

const MINUTE_MS = 60_000

/** Timeouts only catch hangs: a test must pass on a loaded machine and under emulation. */
function project(name, { include, exclude = [], timeoutMs = 2 * MINUTE_MS, env }) {
  return {
    test: {
      name,
      include: [include],
      exclude: [...GENERATED, ...exclude],
      env,
      testTimeout: timeoutMs,
      hookTimeout: timeoutMs,
      expect: { poll: { timeout: timeoutMs / 2 } },
      execArgv: ['--expose-gc'],
      // Built packages load as they do for users, once and untransformed.
      server: { deps: { external: [/\/dist\//] } },
    },
  }
}

const conformance = (link) =>
  project(`conformance-${link}`, {
    include: CONFORMANCE,
    exclude: [VERBS, LAB, LONG],
    env: { RDMA_RPC_TEST_LINK: link },
  })

export default defineConfig({
  test: {
    projects: [
      project('unit', { include: UNIT, exclude: [VERBS, LAB, LONG, CONFORMANCE], timeoutMs: MINUTE_MS }),
      ...['tcp', 'shm', 'rdma'].map(conformance),
      project('verbs', { include: VERBS }),
      project('lab', { include: LAB, timeoutMs: 5 * MINUTE_MS }),
      project('long', { include: LONG, exclude: [LONG_VERBS], timeoutMs: 60 * MINUTE_MS }),
      project('long-verbs', { include: LONG_VERBS, timeoutMs: 60 * MINUTE_MS }),
    ],
  },
})
