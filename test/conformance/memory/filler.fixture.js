import { crc32 } from 'node:zlib'
import { createPool, method, service, value } from 'rdma-rpc'
import { deferred } from '../../support/observe.js'
import { watchMemory } from './extra-memory.fixture.js'

export const Filler = service('Filler', {
  /** Writes the whole of the server's block, which starts full of ones, to a region. It ignores cancellation. */
  fill: method(value(), value()),
  /** Reads a region into the server's block. */
  pull: method(value(), value()),
  /** Grants the server's block. */
  lend: method(value(), value()),
  echo: method(value(), value()),
  /** Answers once the `open` probe has run. */
  wait: method(value(), value()),
})

export default async (createServer, bytes) => {
  const pool = await createPool({ bytes })
  const block = await pool.alloc(bytes)
  block.view(Uint8Array).fill(1)
  const [arrived, gate, filled] = [deferred(), deferred(), deferred()]
  let stopWatching

  createServer().add(Filler, {
    async fill({ into, delay }, { peer }) {
      arrived.resolve()
      if (delay) await gate.promise
      const writing = peer.write(into, block)
      writing.then(
        () => filled.resolve('written'),
        (error) => filled.resolve(error.code),
      )
      await writing
    },
    pull: (from, { peer }) => peer.read(from, block),
    lend: (access, { peer }) => peer.grant(block, access),
    echo: (input) => input,
    wait: () => gate.promise,
  })

  return {
    arrived: () => arrived.promise,
    open: () => gate.resolve('opened'),
    /** Stops this process, and opens the gate first thing when it continues: before it can hear of a revocation. */
    freezeThenOpen() {
      setImmediate(() => {
        process.kill(process.pid, 'SIGSTOP')
        gate.resolve('opened')
      })
    },
    filled: () => filled.promise,
    checksum: () => crc32(block.view(Uint8Array)),
    clear: () => void block.view(Uint8Array).fill(0),
    watchMemory() {
      stopWatching = watchMemory()
    },
    memoryUsed: () => stopWatching(),
    stop: () => pool.close(),
  }
}
