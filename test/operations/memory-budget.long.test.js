import { spawn } from 'node:child_process'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { expect, onTestFinished, test } from 'vitest'
import { addressOn } from '../protocol/raw-peer.js'
import { dial, startServer } from '../support/index.js'
import { hogged } from './hogs.fixture.js'

const GiB = 2 ** 30
const fixture = new URL('./hogs.fixture.js', import.meta.url)

test.each(['shm', 'tcp'])('over %s, 100 clients cannot take a server past 1.75 times its budget', async (scheme) => {
  const options = { maxMemoryBytes: GiB }
  const server = await startServer(fixture, { ownProcess: true, options, address: addressOn(scheme) })
  const modest = (await dial(server.address)).client(hogged)
  for (const kind of ['deaf', 'greedy']) {
    const hogs = spawn(process.execPath, [fileURLToPath(fixture), kind, server.address], { stdio: 'inherit' })
    onTestFinished(() => void hogs.kill('SIGKILL'))
  }
  await expect.poll(async () => (await server.stats()).memoryBytes, { timeout: 90_000 }).toBeGreaterThan(GiB)
  let peakBytes = 0
  for (let round = 0; round < 150; round++) {
    peakBytes = await modest.peakBytes()
    await sleep(100)
  }
  console.log(scheme, { peakMiB: Math.round(peakBytes / 2 ** 20) }, await server.stats())
  expect(peakBytes).toBeLessThan(1.75 * GiB)
})
