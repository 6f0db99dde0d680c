import { crc32 } from 'node:zlib'
import { createPool, createServer, move } from 'rdma-rpc'
import { Tensors } from './contract.js'

// Spans arrive in this pool. While it is full they wait, which holds senders back.
const pool = await createPool({ bytes: Number(process.argv[3] ?? 256) * 2 ** 20 })

const server = createServer({ pool }).add(Tensors, {
  checkArray: (floats) => crc32(floats),
  // The block is released when the call is over.
  checkSpan: (block) => crc32(block.view(Uint8Array)),
  scale({ tensor, factor }) {
    const floats = tensor.view(Float32Array)
    for (let index = 0; index < floats.length; index++) floats[index] = (floats[index] as number) * factor
    return move(tensor)
  },
})
console.log('Listening on', await server.listen(process.argv[2] ?? 'shm://tensor'))

process.once('SIGINT', async () => {
  await server.close()
  await pool.close()
})
