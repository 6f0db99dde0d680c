import { spawn } from 'node:child_process'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { expect, onTestFinished, test } from 'vitest'
import { addressOn } from '../protocol/raw-peer.js'
import { dial, startServer } from '../support/index.js'
import { hogged } from './hogs.fixture.js'

const fixture = new URL('./hogs.fixture.js', import.meta.url)

const containerBytes = 2 * 2 ** 30
// In a container V8 limits its heap to half of the memory.
const execArgv = [
  `--max-old-space-size=${containerBytes / 2 / 2 ** 20}`,
  `--import=data:text/javascript,process.constrainedMemory=()=>${containerBytes}`,
]

async function serve(scheme) {
  const server = await startServer(fixture, { ownProcess: { execArgv }, address: addressOn(scheme) })
  return {
    server,
    startHogs(kind) {
      const hogs = spawn(process.execPath, [fileURLToPath(fixture), kind, server.address], { stdio: 'inherit' })
      onTestFinished(() => void hogs.kill('SIGKILL'))
      return hogs
    },
    until: (condition) => expect.poll(async () => condition(await server.stats()), { timeout: 90_000 }).toBe(true),
  }
}

const isFull = ({ memoryBytes, maxMemoryBytes }) => memoryBytes > 0.95 * maxMemoryBytes

test.each(['shm', 'tcp'])('over %s, 100 greedy clients leave room, and a modest one is served', async (scheme) => {
  const { server, startHogs, until } = await serve(scheme)
  const modest = (await dial(server.address)).client(hogged)
  for (const kind of ['deaf', 'greedy']) startHogs(kind)
  await until(isFull)
  for (let round = 0; round < 150; round++) await Promise.all([modest.peakBytes(), sleep(100)])
  expect(await modest.peakBytes()).toBeLessThan(0.75 * containerBytes)
})

test('arrays that fill the budget, and then small calls that fill it again, fit the container', async () => {
  const { server, startHogs, until } = await serve('shm')
  const deaf = startHogs('deaf')
  await until(isFull)
  startHogs('small')
  await until(({ activeCalls }) => activeCalls > 5000)
  deaf.kill('SIGKILL')
  await until((stats) => stats.activeCalls > 200_000 && isFull(stats))
  await sleep(15_000)
  expect(await server.peakBytes()).toBeLessThan(containerBytes)
})
