import { fileURLToPath } from 'node:url'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { startGuest } from '../../tools/lab/index.js'

const program = [process.execPath, fileURLToPath(new URL('./bounce.fixture.js', import.meta.url))]
const warning = expect.stringContaining('Locked memory is short')

let guest
beforeAll(async () => {
  guest = await startGuest()
})
afterAll(() => guest?.stop())

async function run(memlockKiB, ...args) {
  const { code, stdout, stderr } = await guest.run([...program, ...args], { unprivileged: true, memlockKiB })
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' })
  return JSON.parse(stdout)
}

test('bounce buffers are pinned while large values flow, and given back afterwards', async () => {
  expect(await run(64 * 1024)).toEqual({ isIntact: true, bounceMiB: 4, logs: [] })
})

test('with a low limit on locked memory large values take SENDs, and the log says so once', async () => {
  expect(await run(1024)).toEqual({ isIntact: true, bounceMiB: 0, logs: [warning] })
})

test.each([0, 1])('so they do where a pool has left room for %i bounce buffers', async (buffers) => {
  expect(await run(16 * 1024, String(buffers))).toMatchObject({ isIntact: true, logs: [warning] })
})
