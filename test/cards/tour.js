import assert from 'node:assert/strict'
import { bytes, connect, createPool, createServer, method, service, value } from 'rdma-rpc'
import { pattern, range, sameBytes } from '../support/observe.js'

const store = service('store', { echo: method(bytes(), bytes()), fill: method(value(), value()) })
const logger = { debug() {}, info() {}, warn() {}, error() {} }

/**
 * Uses every verb that the RDMA link has, through the public API, and closes everything however it ends.
 * `rounds` of each operation are in flight at once. Resolves to whether there were atomics.
 */
export async function tour({ rounds = 1, transferBytes = 4096, rdma, poll } = {}) {
  const options = { logger, poll, rdma: { trafficClass: 0, ackTimeoutMs: 1000, ...rdma } }
  const pool = await createPool({ bytes: 4 * transferBytes + 2 ** 20 })
  const alloc = (length) => pool.alloc(length)
  const [table, sink, counter] = await Promise.all([transferBytes, transferBytes, 8].map(alloc))
  table.view(Uint8Array).set(pattern(transferBytes))
  const expose = { table: { span: table, access: 'r' }, counter: { span: counter, access: 'rw' } }
  const server = createServer({ ...options, expose, maxConnections: 1 }).add(store, {
    echo: (input) => input,
    fill: (region, { peer }) => peer.write(region, table.subspan(0, region.byteLength)),
  })
  let connection
  try {
    const address = await server.listen(`rdma://${process.env.RDMA_RPC_TEST_HOST}:0`)
    const dial = () => connect(address, { ...options, reconnect: false })
    connection = await dial()
    await dial().then(closeAtOnce, expectRefusal)
    await all(rounds, (round) => echo(connection, round))
    await read(connection, sink)
    await all(rounds, (round) => lend(connection, sink.subspan(round * 64, 64)))
    return await count(connection, rounds)
  } finally {
    await closeAtOnce(connection)
    await closeAtOnce(server)
    for (const block of [table, sink, counter]) block.release()
    await pool.close()
  }
}

function closeAtOnce(endpoint) {
  return endpoint?.close({ graceMs: 0 })
}

/** A second client is one too many, unless the first has been lost, which its next call will show. */
function expectRefusal(error) {
  if (error.code !== 'RESOURCE_EXHAUSTED' && error.code !== 'UNAVAILABLE') throw error
}

function all(rounds, operation) {
  return Promise.all(range(rounds).map(operation))
}

/** The sizes cross every inline limit, and the size of a buffer. */
async function echo(connection, round) {
  const sent = pattern(round % 8 === 7 ? 20_000 : round * 5, round)
  assert(sameBytes(await connection.client(store).echo(sent), sent))
}

async function read(connection, sink) {
  await connection.read(connection.region('table', 'r'), sink)
  assert(sameBytes(sink.view(Uint8Array), pattern(sink.byteLength)))
}

async function lend(connection, span) {
  span.view(Uint8Array).fill(0)
  const grant = await connection.grant(span, 'w')
  await connection.client(store).fill(grant)
  await grant.revoke()
  assert(sameBytes(span.view(Uint8Array), pattern(span.byteLength)))
}

async function count(connection, rounds) {
  try {
    const olds = await all(rounds, () => connection.fetchAdd(connection.region('counter', 'rw'), 0, 1n))
    assert.deepEqual(new Set(olds), new Set(range(rounds).map(BigInt)))
    return true
  } catch (error) {
    if (error.code === 'UNIMPLEMENTED') return false
    throw error
  }
}
