import { fork } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { expect, onTestFinished, test } from 'vitest'
import { dial, range, runProgram } from '../support/index.js'
import { workers } from './contract.fixture.js'

/** Runs until the test ends. Port 0 is one port for all workers on TCP, but on RDMA the others name the first one's. */
export async function startCluster(address, count, { tls } = {}) {
  const primary = fork(new URL('primary.fixture.js', import.meta.url), {
    execArgv: [],
  })
  onTestFinished(() => void primary.kill('SIGKILL'))
  const ask = async (request) => primary.send(request) && (await once(primary, 'message'))[0]
  const cluster = {
    address,
    async start(settings) {
      const outcome = await ask({ address: address.startsWith('rdma') ? cluster.address : address, tls, ...settings })
      cluster.address = outcome.address ?? cluster.address
      return outcome
    },
    end: (id, how) => ask({ id, how }),
  }
  for (const _ of range(count)) expect((await cluster.start()).error).toBeUndefined()
  return cluster
}

export const freeName = () => `shm://cluster-${randomUUID()}`

export async function runClient(address, settings) {
  const { code, stdout, stderr } = await runProgram(new URL('client.fixture.js', import.meta.url), [address], settings)
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' })
  return stdout.trim().split('\n').sort()
}

const idsOf = (connections) => Promise.all(connections.map((each) => each.client(workers).id()))
const countOf = (ids, wanted) => ids.filter((id) => id === wanted).length

/** Calls until it is stopped, which gives the failures. */
function load(connection, handlerTimesMs) {
  const client = connection.client(workers)
  const failures = []
  let isRunning = true
  const loops = handlerTimesMs.map(async (afterMs) => {
    while (isRunning) await client.id(afterMs).catch(({ message }) => failures.push(message))
  })
  const stop = async () => {
    isRunning = false
    await Promise.all(loops)
    return failures
  }
  onTestFinished(stop)
  return stop
}

/** What holds on every link. One cluster serves all the steps, since a process is slow to start in a guest. */
export function testCluster(name, freeAddress, transport) {
  test(`workers share one address on ${name}, and their clients move when they go`, async () => {
    const cluster = await startCluster(freeAddress(), 2)
    const singles = []
    for (const _ of range(20)) singles.push(await dial(cluster.address))
    const several = await dial(cluster.address, { connections: 20 })
    await expect.poll(() => several.peers().length).toBe(20)
    for (const connections of [singles, several.peers()]) {
      const ids = await idsOf(connections)
      expect(Math.min(countOf(ids, 1), countOf(ids, 2))).toBeGreaterThanOrEqual(7)
      expect(connections.filter((each) => each.transport !== transport)).toEqual([])
    }
    await Promise.all([several, ...singles.slice(2)].map((each) => each.close()))

    const staying = [...singles.slice(0, 2), await dial(cluster.address, { connections: 2 })]
    // In a guest, calls without a pause would leave a new worker no time to start.
    const loads = staying.map((each) => load(each, transport === 'rdma' ? [200, 300] : [0, 0, 1, 20]))
    for (const [id, how] of [
      [1, 'close'],
      [2, 'disconnect'],
    ]) {
      expect((await cluster.start()).error).toBeUndefined()
      expect(await cluster.end(id, how)).toEqual({ code: 0 })
    }
    expect((await Promise.all(loads.map((stop) => stop()))).flat()).toEqual([])

    // Whichever of the two holds the address, one of these crashes is its holder's.
    await cluster.end(3, 'crash')
    await cluster.start()
    await cluster.end(4, 'crash')
    await expect.poll(() => idsOf(staying.flatMap((each) => each.peers()))).toEqual([5, 5, 5, 5])
    await cluster.start()
    const ids = await idsOf([await dial(cluster.address), await dial(cluster.address)])
    expect(ids.sort()).toEqual([5, 6])
  })
}
