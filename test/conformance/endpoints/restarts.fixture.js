import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { expect, onTestFinished } from 'vitest'
import { dial, range } from '../../support/index.js'
import { eagerly, workerProcess } from './endpoints.fixture.js'
import { worker } from './worker.fixture.js'

/** Restarts three servers in turn, under load and without retries: every call must succeed, and run once. */
export async function rollingRestart(freeAddress, { rounds, callers, ownProcess = true }) {
  const journal = createJournal()
  const start = (name, address) => workerProcess({ name, journal: journal.path }, { address, ownProcess })
  const servers = await Promise.all(range(3).map((index) => start(`0.${index}`, freeAddress())))
  const addresses = servers.map(({ address }) => address)
  const client = (await dial(addresses, { reconnect: eagerly })).client(worker)
  const load = startLoad(callers, (id) => client.charge({ id, ms: id % 7 }))
  for (const index of range(3)) await load.untilAnsweredBy(`0.${index}`)

  for (let round = 1; round <= rounds; round++) {
    for (const [index, server] of servers.entries()) {
      await server.close({ graceMs: 600_000 })
      await server.stop()
      servers[index] = await start(`${round}.${index}`, server.address)
      await load.untilAnsweredBy(`${round}.${index}`)
    }
  }
  const { calls, failures } = await load.stop()
  expect(failures).toEqual([])
  expect(journal.read().sort((one, other) => one - other)).toEqual(range(calls))
}

/** Kills one server again and again, every third time in mid-handshake. Even ids are idempotent, and odd ones are not. */
export async function killAndRestart(freeAddress, { kills, callers }) {
  const journal = createJournal()
  const start = (name, address, holdsHandshakes) =>
    workerProcess({ name, journal: journal.path, holdsHandshakes }, { address })
  const holds = (life) => life % 3 === 1 && life < kills
  let server = await start(0, freeAddress())
  const connection = await dial(server.address, { reconnect: eagerly, retries: 1000 })
  const client = connection.client(worker)
  const load = startLoad(callers, (id) =>
    client[id % 2 ? 'charge' : 'look']({ id, ms: id % 11 }, { waitForReady: true }),
  )

  for (const life of range(kills)) {
    if (holds(life)) await expect.poll(server.handshakes).toBeGreaterThan(0)
    else await load.untilAnsweredBy(life)
    await server.process.kill()
    server = await start(life + 1, server.address, holds(life + 1))
  }
  await load.untilAnsweredBy(kills)
  const { calls, failures } = await load.stop()

  expect(failures.filter(({ id, code }) => id % 2 === 0 || code !== 'UNAVAILABLE')).toEqual([])
  const charges = journal.read().filter((id) => id % 2 === 1)
  expect(new Set(charges).size).toBe(charges.length)
  expect(new Set([...journal.read(), ...failures.map(({ id }) => id)]).size).toBe(calls)
  expect(connection.stats()).toMatchObject({ connections: 1, activeCalls: 0, calls, failedCalls: failures.length })
}

/** `stop` resolves only once every call has settled. */
function startLoad(callers, makeCall) {
  const answered = new Set()
  const failures = []
  let calls = 0
  let isRunning = true
  const loops = range(callers).map(async () => {
    while (isRunning) {
      const id = calls++
      try {
        answered.add(await makeCall(id))
      } catch ({ code, message }) {
        failures.push({ id, code, message })
        await sleep(1)
      }
    }
  })
  onTestFinished(() => {
    isRunning = false
  })
  return {
    untilAnsweredBy: (name) => expect.poll(() => answered.has(name)).toBe(true),
    async stop() {
      isRunning = false
      await Promise.all(loops)
      return { calls, failures }
    },
  }
}

function createJournal() {
  const folder = mkdtempSync(join(tmpdir(), 'rdma-rpc-journal-'))
  onTestFinished(() => rmSync(folder, { recursive: true }))
  const path = join(folder, 'started')
  writeFileSync(path, '')
  return { path, read: () => readFileSync(path, 'utf8').split('\n').slice(0, -1).map(Number) }
}
