// One end of a connection between hosts with several cards. The host steers it through test/faults/end.js.
import { readdirSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { connect, createPool, createServer } from 'rdma-rpc'
import { pinnedKiB } from '../rdma/store.fixture.js'
import { bulk, createHandlers, createOperations, finishLateChecks, problems } from './traffic.fixture.js'

let pool
let endpoint
let peer
let logs
let loads = []
let isLoading = false
let done = 0
let disconnects

async function open(options, create) {
  const record = (level) => (fields, message) => logs.push({ level, message, ...fields, err: fields.err?.message })
  logs = []
  peer = undefined
  disconnects = 0
  pool = await createPool({ bytes: options.poolBytes ?? 16 * 2 ** 20 })
  const logger = { debug: record('debug'), info: record('info'), warn: record('warn'), error: record('error') }
  endpoint = await create({
    pool,
    logger,
    rdma: options.rdma,
    keepalive: options.keepalive ?? false,
    revokeTimeoutMs: 600_000,
  })
  endpoint.add(bulk, createHandlers(pool)).on('disconnect', () => disconnects++)
}

async function until(condition) {
  while (!condition()) await sleep(50)
}

async function run(name, seed) {
  await createOperations(pool)
    [name](peer, seed)
    .catch((error) => problems.push(`${name} failed: ${error.code} ${error.message}`))
  done++
}

const commands = {
  async listen(address, options = {}) {
    await open(options, (all) => createServer({ ...all, monitor: true }))
    endpoint.on('connection', (connected) => (peer = connected))
    await endpoint.listen(address)
  },
  async connect(address, options = {}) {
    await open(options, (all) => connect(address, all))
    ;[peer] = endpoint.peers()
    endpoint.on('connect', (connected) => (peer = connected))
    return peer.transport
  },
  connected: () => until(() => peer !== undefined),
  run,
  /** Makes these operations, or all, in turn and in two loops, until `stop`. */
  start(seed, names = Object.keys(createOperations(pool))) {
    isLoading = true
    loads = [0, 1].map(async (loop) => {
      for (let count = seed + 3 * loop; isLoading && problems.length === 0; count++) {
        await run(names[count % names.length], count * 7919 + loop)
      }
    })
  },
  advance(count) {
    const goal = done + count
    return until(() => done >= goal || problems.length > 0)
  },
  async stop() {
    isLoading = false
    await Promise.all(loads)
  },
  pathsAre: (...states) =>
    until(() => `${endpoint.stats().paths?.map(({ state }) => state)}` === `${states}` || problems.length > 0),
  async reconnected() {
    await until(() => disconnects > 0 && endpoint.stats().connections > 0)
    return peer.address
  },
  async registerPool(bytes) {
    const other = await createPool({ bytes })
    await other.register().finally(() => other.close())
  },
  async idle() {
    await finishLateChecks()
    await until(() => pool.stats().usedBytes === 0 || problems.length > 0)
  },
  async close() {
    await finishLateChecks()
    await endpoint.close({ graceMs: 1000 })
    await pool.close()
  },
  held: () => ({ descriptors: readdirSync('/proc/self/fd').length, pinnedKiB: pinnedKiB() }),
  report: () => ({ problems, logs, disconnects, done, ...endpoint.stats() }),
}

process.on('message', async ({ request, name, args }) => {
  try {
    process.send({ request, result: await commands[name](...args) })
  } catch (error) {
    process.send({ request, error: String(error?.stack) })
  }
})
process.send({ request: 'ready' })
