import { fileURLToPath } from 'node:url'
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from 'vitest'
import { startGuestPair } from '../../tools/lab/index.js'
import compileCardLayer from '../cards/compile.js'
import { cardEnvironment, EFA } from '../cards/profiles.js'
import { range } from '../support/observe.js'
import { End } from './end.js'

const CARD_PROGRAM = fileURLToPath(new URL('../cards/program.fixture.js', import.meta.url))
const PORT = 7471
/** For faults that only silence reveals. A drop that a busy host causes is one more fault to get over. */
const WATCHFUL = { keepalive: { intervalMs: 500, timeoutMs: 2000 } }
/** Nothing but the link itself can then report a fault. */
const TRUSTING = { keepalive: false }

/**
 * Faults between two guests, while both ends make every kind of call and transfer.
 * Each fault strikes `strikes` times, and every kind of operation must succeed `successes` times after each.
 */
export function describeFaults({ strikes, successes, transferBytes, lossRates, lostPackets, victims, isLong }) {
  let server
  let client
  let isSound = false
  const both = (action) => Promise.all([server, client].map(action))
  const askBoth = (...command) => both((end) => end.ask(...command))
  const sidesOf = (victim) => (victim === 'server' ? [server, client] : [client, server])

  // A failed test may leave its fault in place, so the next gets new guests.
  beforeEach(async ({ task }) => {
    onTestFinished(async () => {
      isSound = task.result.state === 'pass'
      if (!isSound) for (const state of await both((end) => end?.describe())) console.error(state)
    })
    if (isSound) return
    await both((end) => end?.guest.stop())
    const guests = await startGuestPair({ cpus: 1, memoryMiB: 1024 })
    server = new End(guests[0], 'server')
    client = new End(guests[1], 'client')
    // Once, before any traffic: while a qdisc is replaced the interface refuses packets, which ends Soft-RoCE's QP1.
    await both((end) => end.shell('tc qdisc add dev eth0 root netem'))
    await both((end) => end.launch())
  })
  afterAll(() => both((end) => end?.guest.stop()))

  async function open(options, { host = server.guest.address, scheme = 'rdma', bytes = transferBytes } = {}) {
    const shape = { transferBytes: bytes, word: 0 }
    await server.open('listen', `${scheme}://${host}:${PORT}`, options, shape)
    await client.open('connect', `${scheme}://${server.guest.address}:${PORT}`, options, shape)
  }

  async function openUnderLoad(options, where) {
    await open(options, where)
    await askBoth('start', 2)
    await askBoth('advance', 1)
  }

  /** Service is back, every call has settled, nothing was corrupt or repeated, and no memory is lost. */
  async function expectRecovery() {
    await askBoth('advance', successes)
    await askBoth('stop')
    await askBoth('idle')
    const reports = await askBoth('report')
    await client.ask('close')
    await server.ask('close')
    expect(reports.flatMap(({ problems }) => problems)).toEqual([])
    return reports
  }

  async function strike(fault) {
    for (const _ of range(strikes)) {
      await askBoth('park')
      await fault()
      await askBoth('advance', successes)
    }
  }

  /** Drops that share of the packets in each direction. The function that it resolves to mends the cable. */
  async function losePackets(percent) {
    await both((end) => end.shell(`tc qdisc change dev eth0 root netem loss ${percent}%`))
    return () => both((end) => end.shell('tc qdisc change dev eth0 root netem loss 0%'))
  }

  async function countDropped() {
    const queues = await both((end) => end.shell('tc -s qdisc show dev eth0'))
    return Math.min(...queues.map((text) => Number(/dropped (\d+)/.exec(text)[1])))
  }

  async function expectCutOff(end) {
    expect(await end.ask('cutOff')).toBe('UNAVAILABLE')
  }

  async function expectBrokenTransfer(end) {
    await expectCutOff(end)
    expect((await end.ask('report')).failed.transfer).toBeGreaterThan(0)
  }

  test.each(lossRates)('%i in 100 packets are lost', async (percent) => {
    // Soft-RoCE often fails a queue pair that loses part of a READ, so under loss a long one never ends.
    await openUnderLoad({ rdma: { ackTimeoutMs: 100 } }, { bytes: 16 * 1024 })
    const droppedBefore = await countDropped()
    const mend = await losePackets(percent)
    do await askBoth('advance', successes)
    while ((await countDropped()) < droppedBefore + lostPackets)
    await mend()
    await expectRecovery()
  })

  test('a partition under load fails every call while it lasts', async () => {
    await openUnderLoad(WATCHFUL)
    await strike(async () => {
      const mend = await losePackets(100)
      await both(expectCutOff)
      await mend()
    })
    await expectRecovery()
  })

  test('a disconnect that the network loses is repeated', async () => {
    await open(TRUSTING)
    await server.ask('park')
    const mend = await losePackets(100)
    await client.ask('close')
    await mend()
    await expectCutOff(server)
    await server.ask('close')
  })

  test.each(victims.kill)('the %s is killed in mid-transfer', async (name) => {
    const [victim, survivor] = sidesOf(name)
    await openUnderLoad(TRUSTING)
    await strike(async () => {
      expect((await victim.ask('report')).problems).toEqual([])
      await victim.ask('signalInTransfer', 'SIGKILL')
      await expectBrokenTransfer(survivor)
      await victim.restart()
      await victim.ask('start', 2)
    })
    await expectRecovery()
  })

  test.each(victims.stop)('the %s is stopped in mid-transfer, and continued', async (name) => {
    const [victim, survivor] = sidesOf(name)
    await openUnderLoad(WATCHFUL)
    await strike(async () => {
      await victim.ask('signalInTransfer', 'SIGSTOP')
      await expectBrokenTransfer(survivor)
      victim.signal('SIGCONT')
    })
    await expectRecovery()
  })

  test.each(victims.remove)('the device of the %s, listening on %s, is removed and added again', async (name, host) => {
    const [victim] = sidesOf(name)
    await openUnderLoad(WATCHFUL, { host })
    await strike(async () => {
      await victim.shell('rdma link delete rxe0')
      await both(expectCutOff)
      await victim.shell('rdma link add rxe0 type rxe netdev eth0')
    })
    await expectRecovery()
  })

  if (!isLong) return

  test('a partition while idle is noticed by both ends, and heals before any call is made', async () => {
    await open(WATCHFUL)
    for (const _ of range(strikes)) {
      const mend = await losePackets(100)
      await askBoth('cutOff')
      await mend()
      await askBoth('connected')
    }
    await askBoth('start', 2)
    await expectRecovery()
  })

  test('an interface that goes down fails every call, and serves again once its device is added anew', async () => {
    await openUnderLoad(WATCHFUL)
    await strike(async () => {
      await server.shell('ip link set eth0 down')
      await both(expectCutOff)
      await server.shell('ip link set eth0 up && rdma link delete rxe0 && rdma link add rxe0 type rxe netdev eth0')
    })
    await expectRecovery()
  })

  test('the smallest queues, flooded in both directions, neither deadlock nor miss a receive', async () => {
    const missedReceives = () => both((end) => end.shell('cat /sys/class/infiniband/rxe0/ports/1/hw_counters/*rnr*'))
    const before = await missedReceives()
    await open({ ...TRUSTING, rdma: { queueDepth: 1, bufferBytes: 1024 } })
    await askBoth('start', 32)
    await askBoth('advance', (strikes - 1) * successes)
    for (const { disconnects, creditStalls } of await expectRecovery()) {
      expect(disconnects).toBe(0)
      expect(creditStalls).toBeGreaterThan(32)
    }
    expect(await missedReceives()).toEqual(before)
  })

  test('a wildcard listener serves two devices from one pool, and the loss of one spares the other', async () => {
    await openUnderLoad(TRUSTING, { host: '0.0.0.0' })
    const neighbour = new End(server.guest, 'neighbour')
    await Promise.all([
      neighbour.launch(),
      server.shell(`ip link add lab1 up type dummy && ip address add 198.51.100.1/24 dev lab1 &&
        rdma link add rxe1 type rxe netdev lab1`),
    ])
    // With both devices it would fail over to the first.
    const oneDevice = { ...TRUSTING, rdma: { sourceAddress: '198.51.100.1' } }
    await neighbour.open('connect', `rdma://198.51.100.1:${PORT}`, oneDevice, { transferBytes, word: 1 })
    await neighbour.ask('start', 2)
    await Promise.all([neighbour.ask('advance', successes), askBoth('advance', successes)])
    const queuePairs = await server.shell('rdma resource show qp')
    expect(queuePairs.match(/rxe\d(?=.* type RC )/g).sort()).toEqual(['rxe0', 'rxe1', 'rxe1'])

    await server.shell('rdma link delete rxe1 && ip link delete lab1')
    await neighbour.ask('cutOff')
    expect((await neighbour.ask('report')).problems).toEqual([])
    await neighbour.kill()
    const [, remote] = await expectRecovery()
    expect(remote.disconnects).toBe(0)
  })

  describe('auto:// to another host', () => {
    beforeAll(compileCardLayer)

    test('takes RDMA, but from a device like EFA moves on to TCP and says why', async () => {
      await open(TRUSTING, { scheme: 'auto' })
      const command = [process.execPath, CARD_PROGRAM, 'connect', `"auto://${server.guest.address}:${PORT}"`]
      const { stdout, stderr } = await client.guest.run(command, { env: cardEnvironment(EFA) })
      expect(stderr).toBe('')
      const logs = expect.arrayContaining([expect.stringContaining('no reliable connected (RC) queue pairs')])
      expect(JSON.parse(stdout)).toEqual({ transport: 'tcp', logs })
      await askBoth('start', 2)
      const [, { pinnedBytes }] = await expectRecovery()
      expect(pinnedBytes).toBeGreaterThan(0)
    })
  })
}
