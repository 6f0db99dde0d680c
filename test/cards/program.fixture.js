// Runs one of these in a process of its own, which can have another profile, and prints the result as JSON.
import { setTimeout as sleep } from 'node:timers/promises'
import { rdmaProblem } from '@rdma-rpc/native'
import { connect, createServer } from 'rdma-rpc'
import { failureOf } from '../support/observe.js'
import { readPanel } from './panel.js'
import { expectHeld, starve } from './starve.js'
import { tour } from './tour.js'

const host = process.env.RDMA_RPC_TEST_HOST
const summary = ({ code, message }) => ({ code, message })

function recording(logs) {
  const record = (fields, message) => logs.push(`${message} ${fields.reasons?.rdma ?? fields.err?.message ?? ''}`)
  return { logger: { debug() {}, info: record, warn: record, error: record } }
}

const programs = {
  tour,

  async refusals() {
    const options = recording([])
    const server = createServer(options)
    const listening = await failureOf(server.listen(`rdma://${host}:0`))
    const connecting = await failureOf(connect(`rdma://${host}:7471`, options))
    const connection = await connect(await server.listen(`auto://${host}:0`), options)
    const { transport } = connection
    await Promise.all([connection.close(), server.close()])
    return { listening: summary(listening), connecting: summary(connecting), transport }
  },

  async connect(address) {
    const logs = []
    const connection = await connect(address, recording(logs))
    const { transport } = connection
    await connection.close()
    return { transport, logs }
  },

  /** Connects until memory runs out. Both ends are here, so each connection is charged twice. */
  async fillLockedMemory() {
    const options = recording([])
    const server = createServer(options)
    const address = await server.listen(`rdma://${host}:0`)
    const connections = []
    const refusal = await failureOf(
      (async () => {
        while (connections.length < 1000) connections.push(await connect(address, options))
      })(),
    )
    const fitted = connections.length
    await connections.pop().close()
    while (server.stats().connections === fitted) await sleep(10)
    connections.push(await connect(address, options))
    await Promise.all([...connections, server].map((endpoint) => endpoint.close()))
    return { fitted, refusal: summary(refusal), lockedBytes: readPanel().lockedBytes }
  },

  /** The calls that open a device are made once for a process, so each needs a fresh one to fail in. */
  async starveAtStart({ verb, nth }) {
    // The first verb makes the panel.
    rdmaProblem()
    const hasFailed = await starve(verb, nth)
    await tour()
    // An open device has librdmacm's domain and, unless it failed the probe for windows, the shared one.
    await expectHeld({ objects: verb === 'ibv_alloc_mw' ? 1 : 2, lockedBytes: 0 }, `after call ${nth} of ${verb}`)
    return hasFailed
  },
}

const [name, argument] = process.argv.slice(2)
console.log(JSON.stringify(await programs[name](argument && JSON.parse(argument))))
