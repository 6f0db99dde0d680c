// A process in a guest that is one end of a connection, steered from the host. Both ends call, and both serve.
import { setTimeout as sleep } from 'node:timers/promises'
import { connect, createPool, createServer } from 'rdma-rpc'
import { failureOf, pattern } from '../support/observe.js'
import { Load } from './load.fixture.js'
import { createHandlers, createOperations, openLedger, problems, TABLE_BYTES, traffic } from './traffic.fixture.js'

// The pool outlives every connection and device, as a service's does.
const pool = await createPool({ bytes: 16 * 2 ** 20 })
const counters = await pool.alloc(64)
const table = await pool.alloc(TABLE_BYTES)
table.view(Uint8Array).set(pattern(TABLE_BYTES))
const expose = { counters: { span: counters, access: 'rw' }, table: { span: table, access: 'r' } }
const idleBytes = pool.stats().usedBytes
let onTransfer
const handlers = createHandlers(pool, openLedger(process.argv[2]), () => onTransfer?.())

let endpoint
let load
let peers = []
let disconnects = 0
let logs = []
let parked

function withCommonOptions(options) {
  const record = (fields, message) => logs.push(`${message} ${fields.err?.message ?? fields.reason ?? ''}`)
  const logger = { debug: record, info: record, warn: record, error: record }
  return { logger, expose, ...options }
}

function adopt(opened, connectEvent, shape, currentPeer) {
  endpoint = opened
  disconnects = 0
  logs = []
  load = new Load(createOperations(pool, shape), currentPeer)
  opened.add(traffic, handlers)
  opened.on(connectEvent, (peer) => peers.includes(peer) || peers.push(peer))
  opened.on('disconnect', (peer) => {
    peers = peers.filter((other) => other !== peer)
    disconnects++
  })
}

async function until(condition) {
  while (!condition()) await sleep(20)
}

const commands = {
  listen(address, options, shape) {
    adopt(createServer(withCommonOptions(options)), 'connection', shape, () => peers.at(-1))
    return endpoint.listen(address)
  },
  async connect(address, options, shape) {
    // No method is idempotent, so a retry of one that may have run shows as a second delivery.
    const connection = await connect(address, withCommonOptions({ retries: 3, reconnect: { maxMs: 500 }, ...options }))
    peers = [...connection.peers()]
    // A grant belongs to one connection. All else goes through the object that outlives them.
    adopt(connection, 'connect', shape, (kind) => (kind === 'transfer' ? peers[0] : connection))
  },
  start: (calls) => load.start(calls),
  advance: (count) => load.advance(count),
  stop: () => load.stop(),
  /** Answers, and at once sends itself the signal, while the peer waits for it to finish a transfer. */
  signalInTransfer(signal) {
    return new Promise((resolve) => {
      onTransfer = () => {
        onTransfer = undefined
        resolve()
        // After the microtask that sends the answer, and before any completion is handled.
        queueMicrotask(() => process.kill(process.pid, signal))
      }
    })
  },
  connected: () => until(() => peers.length > 0),
  /** Makes a call that is never answered, so that one is certain to be running when the fault strikes. */
  async park() {
    await commands.connected()
    parked = failureOf(peers.at(-1).client(traffic).park())
  },
  /** Resolves, to the code of the parked call, once the connection has ended and all that was in flight has settled. */
  async cutOff() {
    await until(() => peers.length === 0)
    await load.settle()
    return (await parked)?.code
  },
  /** Resolves once no call is running and all memory is back in the pool. */
  idle: () => until(() => endpoint.stats().activeCalls === 0 && pool.stats().usedBytes === idleBytes),
  close: () => endpoint.close({ graceMs: 0 }),
  report() {
    const { succeeded, failed } = load
    const { usedBytes } = pool.stats()
    return { succeeded, failed, disconnects, problems, logs, usedBytes, ...endpoint.stats() }
  },
}

process.on('message', async ({ request, name, args }) => {
  try {
    process.send({ request, result: await commands[name](...args) })
  } catch (error) {
    process.send({ request, error: String(error?.stack) })
  }
})
process.send({ request: 'ready' })
