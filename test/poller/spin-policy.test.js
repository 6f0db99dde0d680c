import { execFile } from 'node:child_process'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { afterAll, beforeAll, expect, test } from 'vitest'

const run = promisify(execFile)
const path = (relative) => fileURLToPath(new URL(relative, import.meta.url))
const folder = mkdtempSync(join(tmpdir(), 'rdma-rpc-spin-'))
const program = join(folder, 'conversation')

beforeAll(() => run('g++', ['-I', path('../../packages/native/addon'), path('conversation.cc'), '-o', program]))
afterAll(() => rmSync(folder, { recursive: true }))

/** Resolves to the outcome of the last phase. No clock is read: the times are those of the simulation. */
async function simulate(...phases) {
  const encode = ({ calls = 2000, pauseUs = 0, wakeUpUs = 15, cores = 2 }) => [calls, pauseUs, wakeUpUs, cores].join()
  const { stdout } = await run(program, phases.map(encode))
  const [medianUs, spinShare] = stdout.trim().split('\n').at(-1).split(' ').map(Number)
  return { medianUs, spinShare }
}

/** The work of both ends, and no wake-up. */
const spinningUs = 2

test.each([15, 60, 100, 150, 250])('after rare calls, ends that take %i µs to wake up spin again', async (wakeUpUs) => {
  const { medianUs } = await simulate({ pauseUs: 5000, wakeUpUs }, { calls: 20, wakeUpUs })
  expect(medianUs).toBe(spinningUs)
})

test.each([15, 60, 100, 150, 250])('so do they after sharing a core, at %i µs', async (wakeUpUs) => {
  const { medianUs } = await simulate({ cores: 1, wakeUpUs }, { wakeUpUs })
  expect(medianUs).toBe(spinningUs)
})

test('ends that share a core sleep, and waste little on trying again', async () => {
  const { medianUs, spinShare } = await simulate({ cores: 1, calls: 20_000 })
  expect(medianUs).toBeLessThan(40)
  expect(spinShare).toBeLessThan(0.1)
})

test.each([
  [500, 0.15],
  [1000, 0.001],
  [100_000, 0.001],
])('a server with a call every %i µs spins for less than %f of its time', async (pauseUs, most) => {
  expect((await simulate({ pauseUs })).spinShare).toBeLessThan(most)
})

test('a client that pauses between calls still spins for each answer', async () => {
  // One wake-up, the server's.
  expect((await simulate({ pauseUs: 2000 })).medianUs).toBeLessThan(22)
})
