import { fileURLToPath } from 'node:url'
import { beforeAll, expect, test } from 'vitest'
import { startGuest } from '../../tools/lab/index.js'

const UNBOUND = { processors: '0-1', policy: 'default' }

let report

beforeAll(async () => {
  const guest = await startGuest({ cpus: 2, numaNodes: 2, memoryMiB: 1024 })
  try {
    const { stdout, ...ending } = await guest.run([
      process.execPath,
      fileURLToPath(new URL('numa.fixture.js', import.meta.url)),
    ])
    expect(ending).toEqual({ code: 0, stderr: '' })
    report = JSON.parse(stdout)
  } finally {
    await guest.stop()
  }
})

test("a loose binding runs on the device's node, and prefers its memory", () => {
  expect(report.loose).toEqual({ node: 1, processors: '1', policy: 'prefer:1' })
  expect(report.boundPool).toEqual(['N1=256'])
})

test("a strict binding allows only the node's memory, and replaces an earlier binding", () => {
  expect(report.strict).toEqual({ node: 0, processors: '0', policy: 'bind:0' })
})

test('a worker binds only itself', () => {
  expect(report.worker).toEqual({ node: 1, processors: '1', policy: 'bind:1' })
  expect(report.besideWorker).toEqual(UNBOUND)
})

test('a binding that cannot be made says why, and changes nothing', () => {
  const failure = (code, text) => ({ ...UNBOUND, code, message: expect.stringContaining(text) })
  expect(report.withoutEntry).toEqual(failure('ENODEV', 'rxe0: the device has no NUMA node'))
  expect(report.withoutNode).toEqual(report.withoutEntry)
  expect(report.missingNode).toEqual({ node: 7, ...failure('ENODEV', 'node 7 has no processors') })
  expect(report.badOption).toEqual({ node: 1, ...failure('EINVAL', 'strict must be true or false') })
})

test("a pool's numaNode outranks the thread's policy", () => {
  expect(report.poolOnOtherNode).toEqual(['N0=256'])
  expect(report.poolAgainstStrict).toEqual(['N1=256'])
  expect(report.poolOnMissingNode).toBe('INVALID_ARGUMENT')
})
