import { fileURLToPath } from 'node:url'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { startGuest } from '../../tools/lab/index.js'

const program = [process.execPath, fileURLToPath(new URL('./crowd.fixture.js', import.meta.url))]

let guest
beforeAll(async () => {
  guest = await startGuest()
})
afterAll(() => guest?.stop())

/** `next()` resolves to its next line, and `ask()` first sends it one. */
function start(args, options) {
  const child = guest.start([...program, ...args], options)
  onTestFinished(async () => {
    child.kill('SIGKILL')
    await child.result
  })
  let linesRead = 0
  const next = async () => JSON.parse((await child.waitFor(new RegExp(`^(?:.*\\n){${linesRead++}}(.*)\\n`)))[1])
  const tell = () => child.stdin.write('\n')
  const ask = () => {
    tell()
    return next()
  }
  return { child, next, tell, ask }
}

async function countNotReady() {
  const { stdout } = await guest.run(`cat /sys/class/infiniband/${guest.device}/ports/1/hw_counters/*rnr*`)
  return stdout.split('\n').reduce((sum, line) => sum + Number(line), 0)
}

describe.each([{}, { windows: false }])('with the options %j', (options) => {
  const rdma = JSON.stringify(options)
  const until = (server, field) => expect.poll(async () => (await server.ask())[field], { interval: 500 })

  test('of 200 clients that flood, half are killed: the others lose nothing, and the memory comes back', async () => {
    const server = start(['server', rdma])
    const empty = await server.next()
    const [survivors, victims] = [start(['clients', rdma, '100']), start(['clients', rdma, '100'])]
    for (const clients of [survivors, victims]) expect(await clients.next()).toEqual({ connected: 100 })
    const crowded = await server.ask()
    expect((crowded.pinnedKiB - empty.pinnedKiB) / 200).toBeLessThanOrEqual(48)

    for (const clients of [survivors, victims]) clients.tell()
    await until(server, 'calls').toBeGreaterThan(1600)
    victims.child.kill('SIGKILL')
    await until(server, 'connections').toBe(100)
    const { calls } = await server.ask()
    await until(server, 'calls').toBeGreaterThan(calls + 800)
    expect(await survivors.ask()).toEqual({ answered: expect.any(Number), wrong: 0 })
    await until(server, 'pinnedKiB').toBeLessThanOrEqual(crowded.pinnedKiB * 0.75)

    survivors.child.stdin.end()
    await until(server, 'pinnedKiB').toBe(empty.pinnedKiB)
    expect(await countNotReady()).toBe(0)
  })

  test('busy connections give their optional buffers up, so that as many clients fit as beside idle ones', async () => {
    const fill = async (busy) => {
      const server = start(['server', rdma], { unprivileged: true, memlockKiB: 3072 })
      await server.next()
      const { connected, refusal } = await start(['fillWhileBusy', rdma, busy]).next()
      expect(refusal).toBe('RESOURCE_EXHAUSTED')
      server.child.kill('SIGKILL')
      await server.child.result
      return connected
    }
    const [besideIdle, besideBusy] = [await fill('0'), await fill('2')]
    expect(besideBusy).toBeGreaterThanOrEqual(0.95 * besideIdle)
  })

  test('under 8 MiB of locked memory a user serves over 100 clients, which still work at the limit', async () => {
    const server = start(['server', rdma], { unprivileged: true, memlockKiB: 8192 })
    await server.next()
    const clients = start(['clients', rdma, '300'])
    const { connected, refusal } = await clients.next()
    expect(connected).toBeGreaterThanOrEqual(100)
    expect(refusal).toBe('RESOURCE_EXHAUSTED')
    clients.tell()
    expect((await clients.ask()).wrong).toBe(0)
  })
})
