import { crc32 } from 'node:zlib'
import { createPool, createServer } from 'rdma-rpc'
import { Tensors } from './contract.js'

const MiB = 2 ** 20
const STEP_BYTES = 4 * MiB

const pool = await createPool({ bytes: Number(process.argv[3] ?? 256) * MiB })

const server = createServer().add(Tensors, {
  async *send({ name, shape, region }, call) {
    // While the pool is full this waits, which holds senders back. `parent` ends the wait if the sender gives up.
    const block = await pool.alloc(region.byteLength, { zero: false, parent: call })
    try {
      let checksum = 0
      for (let offset = 0; offset < region.byteLength; offset += STEP_BYTES) {
        const length = Math.min(STEP_BYTES, region.byteLength - offset)
        const part = block.subspan(offset, length)
        await call.peer.read(region.subspan(offset, length), part, { parent: call })
        checksum = crc32(part.view(Uint8Array), checksum)
        yield { receivedBytes: offset + length, checksum }
      }
      console.log(`Received ${name} [${shape.join(' × ')}], ending in ${block.view(Float32Array).at(-1)}`)
    } finally {
      block.release()
    }
  },
})
console.log('Listening on', await server.listen(process.argv[2] ?? 'shm://tensor'))

process.once('SIGINT', async () => {
  await server.close()
  await pool.close()
})
