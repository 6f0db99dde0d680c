import { crc32 } from 'node:zlib'
import { connect, createPool } from 'rdma-rpc'
import { Tensors } from './contract.js'
import { drawProgress } from './progress-bar.js'

const bytes = Number(process.argv[3] ?? 256) * 2 ** 20
const connection = await connect(process.argv[2] ?? 'shm://tensor')
const pool = await createPool({ bytes })
console.log('Transport:', connection.transport)

// Computed in pool memory, the tensor is never copied on this side.
const block = await pool.alloc(bytes, { zero: false })
const floats = block.view(Float32Array)
for (let index = 0; index < floats.length; index++) floats[index] = index % 65_521
const expected = crc32(floats)

const grant = await connection.grant(block, 'r')
const offer = { name: 'layer.0.weight', shape: [floats.length / 1024, 1024], region: grant }
let checksum: number | undefined
try {
  for await (const progress of connection.client(Tensors).send(offer)) {
    drawProgress(progress.receivedBytes, bytes)
    checksum = progress.checksum
  }
} finally {
  await grant.revoke()
  block.release()
}
if (checksum !== expected) throw new Error(`The receiver's checksum is ${checksum}, not ${expected}.`)
console.log(`Both ends have the CRC-32 ${expected.toString(16).padStart(8, '0')}`)

await connection.close()
await pool.close()
