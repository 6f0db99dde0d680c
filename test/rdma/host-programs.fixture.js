// Run as `node host-programs.fixture.js <name>` in a guest. It prints what it found as JSON, and must exit by itself.
import { exec } from 'node:child_process'
import { once } from 'node:events'
import { promisify } from 'node:util'
import { connect, createPool, createServer } from 'rdma-rpc'
import serve, { pinnedKiB, Store } from './store.fixture.js'

const host = process.env.RDMA_RPC_TEST_HOST
const logs = []
const record = (_, message) => void logs.push(message)
const options = { logger: { debug() {}, info: record, warn: record, error: record } }
const shell = promisify(exec)
const outcome = (promise) =>
  promise.then(
    () => 'ok',
    ({ code, message }) => `${code}: ${message}`,
  )
const echo = (connection, callOptions) => connection.client(Store).echo(Uint8Array.of(7), callOptions)

async function startStore(exposedBytes) {
  let server
  const create = (extra) => {
    server = createServer({ ...options, ...extra })
    return server
  }
  const { stop } = await serve(create, exposedBytes)
  return { server, close: () => server.close({ graceMs: 0 }).then(stop) }
}

const programs = {
  /** Until its input ends. */
  async server() {
    const { server, close } = await startStore(2 ** 20)
    await server.listen(`rdma://${host}:7000`)
    console.log('"listening"')
    await once(process.stdin.resume(), 'end')
    await close()
    return { uid: process.getuid(), logs }
  },

  async clients(count) {
    const pool = await createPool({ bytes: 4096 })
    const span = await pool.alloc(4096)
    const connections = []
    const use = async () => {
      const connection = await connect(`rdma://${host}:7000`, options)
      connections.push(connection)
      await connection.read(connection.region('table', 'r').subspan(0, 4096), span)
    }
    const outcomes = []
    while (outcomes.length < count) outcomes.push(await outcome(use()))
    const echoes = await Promise.all(connections.map((connection) => outcome(echo(connection))))
    await Promise.all(connections.map((connection) => connection.close()))
    await pool.close()
    return { outcomes, echoes }
  },

  /** Both ends are here, so the arrays pin four bounce buffers. */
  async poolAfterArrays() {
    const { server, close } = await startStore()
    const connection = await connect(await server.listen(`rdma://${host}:0`), options)
    const echoArray = () => connection.client(Store).echo(new Uint8Array(100_000))
    for (let count = 0; count < 20 && pinnedKiB() < 4096; count++) await echoArray()
    const before = pinnedKiB()
    const pool = await createPool({ bytes: 7 * 2 ** 20 })
    const found = { before, register: await outcome(pool.register()), echo: await outcome(echoArray()) }
    await connection.close()
    await Promise.all([close(), pool.close()])
    return found
  },

  async attempts() {
    const server = createServer(options)
    const pool = await createPool({ bytes: 16 * 2 ** 20 })
    const found = {
      listen: await outcome(server.listen(`rdma://${host}:7001`)),
      connect: await outcome(connect(`rdma://${host}:7001`, options).then((connection) => connection.close())),
      register: await outcome(pool.register()),
    }
    await Promise.all([server.close(), pool.close()])
    return found
  },

  async removal(device, netdev) {
    const remove = () => shell(`rdma link delete ${device}`)
    const add = () => shell(`rdma link add ${device} type rxe netdev ${netdev}`)
    const { server, close } = await startStore(4096)
    await Promise.all([server.listen('rdma://0.0.0.0:7002'), server.listen(`rdma://${host}:7003`)])
    const reconnect = { minMs: 50, maxMs: 200 }
    const connections = await Promise.all(
      [7002, 7003].map((port) => connect(`rdma://${host}:${port}`, { ...options, reconnect })),
    )
    const echoes = (callOptions) => Promise.all(connections.map((connection) => outcome(echo(connection, callOptions))))
    await remove()
    const without = { echoes: await echoes(), pinnedKiB: pinnedKiB() }
    await add()
    const after = await echoes({ waitForReady: true })
    await Promise.all(connections.map((connection) => connection.close()))
    await close()
    // Even with nothing open, the process must not hold the device.
    await remove()
    return { without, after, logs }
  },
}

const [name, ...args] = process.argv.slice(2)
console.log(JSON.stringify(await programs[name](...args)))
