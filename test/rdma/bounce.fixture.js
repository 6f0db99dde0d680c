// Echoes large values within one process in a guest, and prints what it found. It must exit by itself.
// With an argument, pools first take all of the locked memory but that many MiB.
import { setTimeout as sleep } from 'node:timers/promises'
import { connect, createPool, createServer, method, service, value } from 'rdma-rpc'
import { pattern, sameBytes } from '../support/observe.js'
import { pinnedKiB } from './store.fixture.js'

const MiB = 2 ** 20
const Echo = service('Echo', { echo: method(value(), value()) })
const logs = []
const record = (_, message) => void logs.push(message)
const options = { logger: { debug() {}, info() {}, warn: record, error: record } }

async function takeLockedMemory(spareMiB) {
  const pools = []
  for (let isRegistered = true; isRegistered && pools.length < 64; ) {
    pools.push(await createPool({ bytes: MiB }))
    await pools
      .at(-1)
      .register()
      .catch(() => {
        isRegistered = false
      })
  }
  await Promise.all(pools.splice(-1 - spareMiB).map((pool) => pool.close()))
  return pools
}

const server = createServer(options).add(Echo, { echo: (input) => input })
const connection = await connect(await server.listen(`rdma://${process.env.RDMA_RPC_TEST_HOST}:0`), options)
const pools = process.argv[2] === undefined ? [] : await takeLockedMemory(Number(process.argv[2]))
const before = pinnedKiB()
let isIntact = true
let mostKiB = 0
for (let seed = 0; seed < 5; seed++) {
  isIntact &&= sameBytes(await connection.client(Echo).echo(pattern(MiB, seed)), pattern(MiB, seed))
  mostKiB = Math.max(mostKiB, pinnedKiB() - before)
}
for (let waits = 0; pinnedKiB() - before >= 1024; waits++) {
  if (waits === 600) throw new Error('The bounce buffers stay pinned.')
  await sleep(100)
}
console.log(JSON.stringify({ isIntact, bounceMiB: Math.floor(mostKiB / 1024), logs }))
await connection.close()
await Promise.all([server.close(), ...pools.map((pool) => pool.close())])
