import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import fc from 'fast-check'
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test } from 'vitest'
import { shaping, startGuestPair } from '../../tools/lab/index.js'
import compileCardLayer from '../cards/compile.js'
import { cardEnvironment } from '../cards/profiles.js'
import { End } from '../faults/end.js'
import { quickStart } from '../support/quick-start.js'

const PROGRAM = fileURLToPath(new URL('./end.fixture.js', import.meta.url))
const COMMAND = [process.execPath, ...quickStart, fileURLToPath(new URL('../../entries/cli.mjs', import.meta.url))]
const RATE_MBIT = 8
const WILDCARD = 'rdma://0.0.0.0:7471'
const FIRST_CARD = 'rdma://192.0.2.1:7471'

let server
let client
const both = (action) => Promise.all([server, client].map(action))
const askBoth = (...command) => both((end) => end.ask(...command))
const shape = (card, fault = 'loss 0% delay 0ms') =>
  both((end) => end.shell(`tc qdisc change dev eth${card} root netem ${shaping(RATE_MBIT)} ${fault}`))
const downLogs = ({ logs }) => logs.filter(({ message }) => /path is down/.test(message))

beforeAll(async () => {
  const guests = await startGuestPair({ cpus: 1, memoryMiB: 1024, ratesMbit: Array(3).fill(RATE_MBIT) })
  server = new End(guests[0], 'server', PROGRAM)
  client = new End(guests[1], 'client', PROGRAM)
  await both((end) => end.launch())
})
afterAll(() => both((end) => end?.guest.stop()))

beforeEach(({ task }) =>
  onTestFinished(async () => {
    if (task.result.state === 'pass') return
    for (const state of await both((end) => end.describe())) console.error(state)
    for (const card of [0, 1, 2]) await shape(card)
    await relaunch()
  }),
)

function relaunch(options) {
  return both((end) => end.kill().then(() => end.launch(options)))
}

async function open({ listen = WILDCARD, dial = FIRST_CARD, serverOptions = {}, ...clientOptions } = {}) {
  await server.ask('listen', listen, serverOptions)
  const transport = await client.ask('connect', dial, clientOptions)
  await server.ask('connected')
  return transport
}

/** Resolves to both reports, once nothing has failed, no byte was wrong and the pools are empty. */
async function finish({ disconnects = 0 } = {}) {
  await askBoth('stop')
  await askBoth('idle')
  const reports = await askBoth('report')
  expect(reports.flatMap(({ problems }) => problems)).toEqual([])
  expect(reports[1].disconnects).toBe(disconnects)
  await client.ask('close')
  await server.ask('close')
  return reports
}

test.each(['read', 'write', 'span', 'array'])(
  'every path carries a part of each %s, and none opens before',
  async (kind) => {
    await open()
    expect((await client.ask('report')).paths).toMatchObject([{ device: 'rxe0', state: 'up' }])
    await client.ask('start', 0, [kind])
    await askBoth('pathsAre', 'up', 'up', 'up')
    await client.ask('advance', 6)
    const reports = await finish()
    // A starved guest may look like a silent path, but never like a refused access.
    expect(JSON.stringify(reports.flatMap(downLogs))).not.toMatch(/_ERR/)
    const paths = reports.flatMap((report) => report.paths)
    for (const device of ['rxe0', 'rxe1', 'rxe2']) {
      const moved = paths.filter((path) => path.device === device).map((path) => path.bytesSent + path.bytesReceived)
      expect(Math.max(...moved), device).toBeGreaterThan(64 * 1024)
    }
  },
)

test.each([
  ['a listener on one address', { listen: FIRST_CARD }, ['rxe0']],
  ['a source address', { rdma: { sourceAddress: '192.0.2.2' } }, undefined],
  ["the client's devices", { rdma: { devices: ['rxe0', 'rxe2'] } }, ['rxe0', 'rxe2']],
  ["the server's devices", { serverOptions: { rdma: { devices: ['rxe0', 'rxe1'] } } }, ['rxe0', 'rxe1']],
])('%s limits the paths', async (_, options, devices) => {
  await open(options)
  await client.ask('run', 'write', 1)
  const { paths } = await client.ask('report')
  expect(paths?.map(({ device }) => device)).toEqual(devices)
  await client.ask('close')
  await server.ask('close')
})

test('auto:// finds RDMA on another network than that of TCP', async () => {
  const serverOptions = { rdma: { devices: ['rxe1', 'rxe2'] } }
  expect(await open({ listen: 'auto://0.0.0.0:7471', dial: 'auto://192.0.2.1:7471', serverOptions })).toBe('rdma')
  await client.ask('start', 0, ['write'])
  await client.ask('pathsAre', 'up', 'up')
  expect((await finish())[1].paths.map(({ remoteAddress }) => remoteAddress)).toEqual(['198.18.1.1', '198.18.2.1'])
})

test('an unreachable path is logged once, shows in top, and returns by itself', async () => {
  await shape(1, 'loss 100%')
  await open()
  await client.ask('start', 0, ['write'])
  await client.ask('pathsAre', 'up', 'down', 'up')
  await expect.poll(async () => downLogs(await client.ask('report')).length, { interval: 1000 }).toBeGreaterThan(1)
  await shape(1)
  await client.ask('pathsAre', 'up', 'up', 'up')
  await client.ask('stop')
  const top = await client.guest.run([...COMMAND, 'top', '--count', '1', FIRST_CARD])
  expect(top.stdout).toMatch(/Card rxe1: paths up \d {2}idle \d {2}down 0/)
  const warnings = downLogs((await finish())[1]).filter(({ level }) => level === 'warn')
  expect(warnings).toMatchObject([{ device: 'rxe1', remoteAddress: '198.18.1.1' }])
})

test('doctor names the cards', async () => {
  expect((await client.guest.run([...COMMAND, 'doctor'])).stdout).toMatch(
    /ok +paths +large transfers can use rxe0, rxe1, rxe2/,
  )
})

test('a slice of a transfer that timed out does not land after its buffer is reused', async () => {
  await open()
  await askBoth('start', 0, ['writeAfterTimeout', 'readAfterTimeout'])
  await askBoth('pathsAre', 'up', 'up', 'up')
  // The first delay leaves the path open, and the second outlasts it.
  await Promise.all([shape(1, 'delay 300ms'), shape(2, 'delay 2500ms')])
  await askBoth('advance', 4)
  await Promise.all([shape(1), shape(2)])
  await finish()
})

test('a cable that drops only large frames fails on each first use, and is not reopened in a tight loop', async () => {
  // It matches IP packets of 1,024 to 2,047 bytes.
  const filter = 'tc filter add dev eth1 ingress protocol ip u32 match u16 0x0400 0xfc00 at 2 action drop'
  await both((end) => end.shell(`tc qdisc add dev eth1 ingress && ${filter}`))
  onTestFinished(() => both((end) => end.shell('tc qdisc del dev eth1 ingress')))
  await open()
  const startedAt = performance.now()
  await client.ask('start', 0, ['write', 'read'])
  const failures = async () => downLogs(await client.ask('report')).filter(({ device }) => device === 'rxe1')
  await expect.poll(async () => (await failures()).length, { interval: 500 }).toBeGreaterThanOrEqual(4)
  // The pauses between them are of 1, 2 and 4 seconds.
  expect(performance.now() - startedAt).toBeGreaterThan(7000)
  expect(await failures()).toContainEqual(expect.objectContaining({ reason: expect.stringMatching(/full MTU/) }))
  await finish()
})

test('a client whose first path fails reconnects through another card, and uses the first again later', async () => {
  await open({ keepalive: { intervalMs: 500, timeoutMs: 3000 } })
  await shape(0, 'loss 100%')
  expect(await client.ask('reconnected')).toMatch(/^rdma:\/\/198\.18\.[12]\.1:7471$/)
  await shape(0)
  await client.ask('start', 0, ['write'])
  await client.ask('pathsAre', 'up', 'up', 'up')
  await finish({ disconnects: 1 })
})

test('under seeded faults of the further paths nothing fails, no byte is wrong, and everything is given back', async () => {
  await open()
  await client.ask('run', 'write', 0)
  await finish()
  const held = await askBoth('held')

  const addAgain = async (end, card) => {
    await end.shell(`rdma link delete rxe${card}`)
    await sleep(1000)
    await end.shell(`rdma link add rxe${card} type rxe netdev eth${card}`)
  }
  const faults = {
    cut: (card) => shape(card, 'loss 100%'),
    delay: (card) => shape(card, 'delay 2500ms'),
    removeAtClient: (card) => addAgain(client, card),
    removeAtServer: (card) => addAgain(server, card),
  }
  const seed = Number(process.env.RDMA_RPC_PATHS_SEED ?? 1)
  const round = fc.shuffledSubarray(Object.keys(faults), { minLength: 4 })
  const names = fc.sample(round, { seed, numRuns: 2 }).flat()
  const cards = fc.sample(fc.constantFrom([1], [2], [1, 2]), { seed, numRuns: names.length })
  await open()
  await Promise.all([server.ask('start', seed), client.ask('start', seed + 1)])
  for (const [index, name] of names.entries()) {
    await client.ask('pathsAre', 'up', 'up', 'up')
    await askBoth('advance', 1)
    await Promise.all(cards[index].map(faults[name]))
    await askBoth('advance', 2)
    await Promise.all(cards[index].map((card) => shape(card)))
  }
  await finish()
  await expect.poll(() => askBoth('held'), { interval: 1000 }).toEqual(held)
})

test('the locked memory of further paths gives way to a pool', async () => {
  await relaunch({ unprivileged: true, memlockKiB: 16 * 1024 })
  const options = { poolBytes: 3 * 2 ** 20 }
  await open({ ...options, serverOptions: options })
  await client.ask('start', 0, ['write'])
  await client.ask('pathsAre', 'up', 'up', 'up')
  await expect.poll(async () => (await client.ask('held')).pinnedKiB).toBeGreaterThan(9 * 1024)
  // It is pinned for each of the three devices.
  await client.ask('registerPool', 3.5 * 2 ** 20)
  await client.ask('advance', 2)
  expect(downLogs((await finish())[1])[0].reason).toMatch(/locked memory was needed/)
})

test('cards that differ in their limits each keep their own', async () => {
  await compileCardLayer()
  const profile = { limitedDevice: 'rxe1', windows: false, messageBytes: 8192 }
  await relaunch({ env: { ...cardEnvironment(profile), RDMA_RPC_CARD_PANEL: '/tmp' } })
  await open()
  await askBoth('start', 0)
  await askBoth('pathsAre', 'up', 'up', 'up')
  await askBoth('advance', 7)
  const [, { paths }] = await finish()
  expect(paths[1].bytesSent + paths[1].bytesReceived).toBeGreaterThan(64 * 1024)
  expect(await both((end) => end.shell('cat /tmp/violations 2>/dev/null; true'))).toEqual(['', ''])
})
