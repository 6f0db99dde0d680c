// Starts one worker thread for each address. They share a single copy of the table.
import { Worker } from 'node:worker_threads'
import { DIMENSIONS, ROWS, weight } from './contract.js'
import type { Assignment } from './worker.js'

const addresses = process.argv.length > 2 ? process.argv.slice(2) : ['shm://embeddings-1', 'shm://embeddings-2']

const table = new Float32Array(new SharedArrayBuffer(ROWS * DIMENSIONS * Float32Array.BYTES_PER_ELEMENT))
for (let id = 0; id < ROWS; id++) {
  for (let dimension = 0; dimension < DIMENSIONS; dimension++)
    table[id * DIMENSIONS + dimension] = weight(id, dimension)
}

const workers = addresses.map((address, index) => {
  const workerData: Assignment = { worker: index + 1, address, table }
  return new Worker(new URL('worker.js', import.meta.url), { workerData })
})

process.once('SIGINT', () => {
  for (const worker of workers) worker.postMessage('close')
})
