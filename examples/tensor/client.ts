import assert from 'node:assert/strict'
import { crc32 } from 'node:zlib'
import { connect, createPool, move } from 'rdma-rpc'
import { Tensors } from './contract.js'

const bytes = Number(process.argv[3] ?? 32) * 2 ** 20
// A result that holds a span arrives in this pool too.
const pool = await createPool({ bytes: 2 * bytes })
const connection = await connect(process.argv[2] ?? 'shm://tensor', { pool })
const tensors = connection.client(Tensors)
console.log('Transport:', connection.transport)

async function timed<T>(label: string, call: () => Promise<T>): Promise<T> {
  const start = performance.now()
  const result = await call()
  console.log(`${label}: ${(performance.now() - start).toFixed(1)} ms`)
  return result
}

// Computed in pool memory, the tensor is never copied on this side.
const block = await pool.alloc(bytes, { zero: false })
const floats = block.view(Float32Array)
for (let index = 0; index < floats.length; index++) floats[index] = index % 65_521
const checksum = crc32(floats)

assert.equal(await timed('A typed array', () => tensors.checkArray(floats)), checksum)
assert.equal(await timed('A span', () => tensors.checkSpan(block)), checksum)

// From here on `block` and `floats` are empty.
const scaled = await timed('A moved block, there and back', () => tensors.scale({ tensor: move(block), factor: 2 }))
console.log('The last value is', scaled.view(Float32Array).at(-1))
scaled.release()

await connection.close()
await pool.close()
