import { fileURLToPath } from 'node:url'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { startGuest } from '../../tools/lab/index.js'
import { quickStart } from '../support/quick-start.js'

const program = [process.execPath, ...quickStart, fileURLToPath(new URL('./host-programs.fixture.js', import.meta.url))]
const matching = (pattern) => expect.stringMatching(pattern)

let guest
beforeAll(async () => {
  guest = await startGuest()
})
afterAll(() => guest?.stop())

function findings({ code, stdout, stderr }) {
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' })
  return JSON.parse(stdout.trim().split('\n').at(-1))
}

const run = async (args, options) => findings(await guest.run([...program, ...args], options))

test('under 2 MiB of locked memory a user serves its clients, and refuses only those that do not fit', async () => {
  const server = guest.start([...program, 'server'], { unprivileged: true, memlockKiB: 2048 })
  await server.waitFor(/listening/)
  const { outcomes, echoes } = await run(['clients', '24'])
  server.stdin.end()
  const { uid, logs } = findings(await server.result)

  expect(uid).not.toBe(0)
  const served = outcomes.filter((outcome) => outcome === 'ok').length
  expect(served).toBeGreaterThanOrEqual(16)
  expect(echoes).toEqual(Array(served).fill('ok'))
  expect(outcomes.at(-1)).toMatch(/^RESOURCE_EXHAUSTED: .*locked memory/)
  expect(logs).toContainEqual(matching(/locked-memory limit is 2 MiB.*ulimit -l/))
})

test('bounce buffers give way to a pool, and arrays still travel', async () => {
  const { before, ...outcomes } = await run(['poolAfterArrays'], { unprivileged: true })
  expect(before).toBeGreaterThanOrEqual(4096)
  expect(outcomes).toEqual({ register: 'ok', echo: 'ok' })
})

test('too low a locked-memory limit is named, with its remedy', async () => {
  const { connect, register } = await run(['attempts'], { unprivileged: true, memlockKiB: 40 })
  expect(connect).toMatch(/^RESOURCE_EXHAUSTED: Cannot connect.*locked-memory limit is 40 KiB.*ulimit -l/)
  expect(register).toMatch(/^RESOURCE_EXHAUSTED: Cannot register 16 MiB on rxe0.*limit is 40 KiB.*IPC_LOCK/)
})

test('a library that does not load is named, with its package', async () => {
  await guest.run('mkdir /tmp/broken && touch /tmp/broken/librdmacm.so.1')
  const refusal = matching(/^UNAVAILABLE: .*rdma-core cannot be loaded.*librdmacm.so.1.*Install it/)
  const found = await run(['attempts'], { env: { LD_LIBRARY_PATH: '/tmp/broken' } })
  expect(found).toEqual({ listen: refusal, connect: refusal, register: 'ok' })
})

// The last, because it leaves the guest without a device.
test('a device can be removed under a running service, which returns with it; without one, errors say so', async () => {
  const { without, after, logs } = await run(['removal', guest.device, guest.interface])
  expect(without).toEqual({ echoes: [matching(/^UNAVAILABLE/), matching(/^UNAVAILABLE/)], pinnedKiB: 0 })
  expect(after).toEqual(['ok', 'ok'])
  expect(logs).toContainEqual(matching(/listener lost its device/))

  const refusal = matching(/^UNAVAILABLE: .*no RDMA device.*rdma link add/)
  expect(await run(['attempts'])).toEqual({ listen: refusal, connect: refusal, register: 'ok' })
})
