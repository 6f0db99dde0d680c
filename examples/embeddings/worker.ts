import { parentPort, workerData } from 'node:worker_threads'
import { createServer } from 'rdma-rpc'
import { DIMENSIONS, Embeddings, ROWS } from './contract.js'

export interface Assignment {
  worker: number
  address: string
  table: Float32Array
}

const { worker, address, table }: Assignment = workerData

const server = createServer().add(Embeddings, {
  lookup({ ids }, call) {
    const vectors = new Float32Array(ids.length * DIMENSIONS)
    for (const [row, id] of ids.entries()) {
      if (id >= ROWS) throw call.error('unknownId', { id }, 'NOT_FOUND')
      vectors.set(table.subarray(id * DIMENSIONS, (id + 1) * DIMENSIONS), row * DIMENSIONS)
    }
    return { worker, vectors }
  },
})
console.log('Listening on', await server.listen(address))

parentPort?.once('message', () => server.close())
