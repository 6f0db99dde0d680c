// Run as `node crowd.fixture.js <name>` in a guest. Each answers lines of its input with lines of JSON.
import { createInterface } from 'node:readline'
import { connect, createServer } from 'rdma-rpc'
import { pattern, sameBytes } from '../support/observe.js'
import serve, { pinnedKiB, Store } from './store.fixture.js'

const address = `rdma://${process.env.RDMA_RPC_TEST_HOST}:7000`
const [name, rdmaJson, most] = process.argv.slice(2)
const logger = { debug() {}, info() {}, warn() {}, error() {} }
// Under emulation a flood can delay an answer for longer than the default allows.
const options = { logger, rdma: JSON.parse(rdmaJson), keepalive: { intervalMs: 2000, timeoutMs: 600_000 } }
const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]()
const say = (fields) => console.log(JSON.stringify(fields))

const dial = () => connect(address, { ...options, reconnect: false, timeoutMs: 600_000 })

const programs = {
  async server() {
    const server = createServer(options)
    await serve(() => server)
    await server.listen(address)
    do say({ connections: server.stats().connections, calls: server.stats().calls, pinnedKiB: pinnedKiB() })
    while (!(await lines.next()).done)
    await server.close({ graceMs: 0 })
  },

  /** Keeps `most` connections busy with small and large messages, and counts how many connections fit in all. */
  async fillWhileBusy() {
    const connections = []
    let isBusy = true
    const echo = (connection) =>
      Promise.all([...Array(24).fill(6000), 100_000].map((bytes) => connection.client(Store).echo(pattern(bytes))))
    while (connections.length < Number(most)) connections.push(await dial())
    for (let round = 0; round < 2; round++) await Promise.all(connections.map(echo))
    const loads = connections.map(async (connection) => {
      while (isBusy) await echo(connection)
    })
    try {
      while (connections.length < 1000) connections.push(await dial())
    } catch ({ code }) {
      isBusy = false
      await Promise.all(loads)
      say({ connected: connections.length, refusal: code })
    }
    await Promise.all(connections.map((connection) => connection.close()))
  },

  /** Connects until it has `most` or is refused. It floods from the first line until the second, and ends with its input. */
  async clients() {
    const connections = []
    let refusal
    try {
      while (connections.length < Number(most)) connections.push(await dial())
    } catch ({ code }) {
      refusal = code
    }
    say({ connected: connections.length, refusal })
    await lines.next()
    let isFlooding = true
    const tally = { answered: 0, wrong: 0 }
    const flood = async (connection, seed) => {
      const message = pattern(6000, seed)
      do {
        const reply = await connection
          .client(Store)
          .echo(message)
          .catch(() => undefined)
        tally[reply !== undefined && sameBytes(reply, message) ? 'answered' : 'wrong']++
      } while (isFlooding && tally.wrong === 0)
    }
    const floods = connections.flatMap((connection, index) =>
      [0, 1, 2, 3].map((lane) => flood(connection, index + lane)),
    )
    await lines.next()
    isFlooding = false
    await Promise.all(floods)
    say(tally)
    await lines.next()
    await Promise.all(connections.map((connection) => connection.close()))
  },
}

await programs[name]()
