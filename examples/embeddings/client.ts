import { randomInt } from 'node:crypto'
import { connect, isError } from 'rdma-rpc'
import { DIMENSIONS, Embeddings, ROWS, weight } from './contract.js'

const LANES = 8
const BATCHES_A_LANE = 25
const BATCH_ROWS = 32

const addresses = process.argv.length > 2 ? process.argv.slice(2) : ['shm://embeddings-1', 'shm://embeddings-2']
const connection = await connect(addresses, { balance: 'least-busy', retries: 2 })
const embeddings = connection.client(Embeddings)
console.log('Transport:', connection.peers()[0]?.transport)

const batchesByWorker = new Map<number, number>()

async function fetchBatches(): Promise<void> {
  for (let batch = 0; batch < BATCHES_A_LANE; batch++) {
    const ids = Uint32Array.from({ length: BATCH_ROWS }, () => randomInt(ROWS))
    const { worker, vectors } = await embeddings.lookup({ ids }, { timeoutMs: 30_000 })
    for (const [row, id] of ids.entries()) checkVector(id, vectors.subarray(row * DIMENSIONS, (row + 1) * DIMENSIONS))
    batchesByWorker.set(worker, (batchesByWorker.get(worker) ?? 0) + 1)
  }
}

function checkVector(id: number, vector: Float32Array): void {
  const isRight = vector.length === DIMENSIONS && vector.every((actual, dimension) => actual === weight(id, dimension))
  if (!isRight) throw new Error(`The vector of id ${id} is wrong.`)
}

await Promise.all(Array.from({ length: LANES }, fetchBatches))
console.log(`Checked ${LANES * BATCHES_A_LANE} batches of ${BATCH_ROWS} × ${DIMENSIONS} floats`)
for (const [worker, batches] of batchesByWorker) console.log(`Worker ${worker} served ${batches}`)

try {
  await embeddings.lookup({ ids: Uint32Array.of(1, ROWS) })
} catch (error) {
  if (!isError(error, Embeddings.methods.lookup, 'unknownId')) throw error
  console.log(`Id ${error.data.id} is unknown`)
}

await connection.close()
