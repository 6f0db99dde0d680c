// Both ends of a soak: each runs in a process of its own, so that what it retains is its own doing.
import { deepStrictEqual, strictEqual } from 'node:assert'
import { readdirSync, readFileSync } from 'node:fs'
import { connect, createPool, method, service, stream, value } from 'rdma-rpc'
import { collect, range, retainedBytes } from '../support/observe.js'

const soaked = service('soaked', {
  echo: method(value(), value()),
  count: method(value(), stream(value())),
  fill: method(value(), value()),
})

// An emulated guest can take minutes over a crowd of clients.
const patience = { keepalive: false, timeoutMs: 600_000 }

export default async function start(createServer) {
  const pool = await createPool({ bytes: 2 ** 20 })
  const table = await pool.alloc(64)
  table.view(Uint8Array).fill(7)
  const expose = { table: { span: table, access: 'r' } }
  createServer({ keepalive: false, handshakeTimeoutMs: patience.timeoutMs, expose }).add(soaked, {
    echo: (input) => input,
    count: range,
    fill: (region, call) => call.peer.write(region, table),
  })

  /** A call, a stream, a read and a grant, each checked. */
  async function exercise(connection, seed) {
    const client = connection.client(soaked)
    const block = await pool.alloc(128)
    strictEqual(await client.echo(seed), seed)
    deepStrictEqual(await collect(client.count(2)), [0, 1])
    await connection.read(connection.region('table', 'r'), block.subspan(0, 64))
    await client.fill(await connection.grant(block.subspan(64), 'w'))
    deepStrictEqual(block.view(Uint8Array), new Uint8Array(128).fill(7))
    block.release()
  }

  let caller
  return {
    /** Every other close is abrupt. */
    async cycle(address, cycles) {
      for (let index = 0; index < cycles; index++) {
        const connection = await connect(address, patience)
        await exercise(connection, index)
        await connection.close(index % 2 === 0 ? undefined : { graceMs: 0 })
      }
    },

    /** The connection stays open, so that what it piles up is not freed before it is measured. */
    async call(address, calls) {
      caller ??= await connect(address, patience)
      const client = caller.client(soaked)
      const { signal } = new AbortController()
      let next = 0
      const lane = async () => {
        for (let id = next++; id < calls; id = next++) {
          const reply = await client.echo({ id }, id % 16 === 0 ? { signal, timeoutMs: 600_000 } : undefined)
          strictEqual(reply.id, id)
        }
      }
      await Promise.all(range(128).map(lane))
    },

    /** Resolves to how many connections were open and working at once. */
    async crowd(address, count) {
      const connections = await Promise.all(range(count).map(() => connect(address, patience)))
      await Promise.all(connections.map(exercise))
      const working = connections.filter((connection) => connection.peers().length === 1).length
      await Promise.all(connections.map((connection) => connection.close()))
      return working
    },

    async usage() {
      return {
        heapBytes: await retainedBytes(),
        descriptors: readdirSync('/proc/self/fd').length,
        // The allocators' anonymous mappings come and go. Ours have a file.
        mappings: readFileSync('/proc/self/maps', 'utf8').match(/memfd:|\/dev\/infiniband|anon_inode:/g)?.length ?? 0,
        pinnedKiB: Number(/^VmPin:\s*(\d+)/m.exec(readFileSync('/proc/self/status', 'utf8'))?.[1] ?? 0),
        poolBytes: pool.stats().usedBytes,
      }
    },
  }
}
