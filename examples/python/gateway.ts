// Starts two Python workers, and serves HTTP in front of them: `npm run gateway [-- PORT]`
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import type { AddressInfo } from 'node:net'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import { connect } from 'rdma-rpc'
import { telemetry } from 'rdma-rpc/otel'
import { Model } from './contract.js'
import { createFrontEnd } from './front-end.js'
import { startTracing } from './tracing.js'

const [port = '8080'] = process.argv.slice(2)
const script = fileURLToPath(new URL('../../python/model.py', import.meta.url))

/** Resolves to the worker's address. In a deployment, systemd or Kubernetes would start it, and restart it too. */
function startWorker(): Promise<string> {
  const python = process.env.RDMA_RPC_PYTHON ?? 'python3'
  const worker = spawn(python, [script, 'auto://127.0.0.1:0'], { stdio: ['ignore', 'pipe', 'inherit'] })
  process.on('exit', () => worker.kill())
  return new Promise((resolve, reject) => {
    worker.on('exit', () => reject(new Error('A worker ended before it was listening, for the reason above.')))
    createInterface(worker.stdout).on('line', (line) => {
      console.log(`[${worker.pid}] ${line}`)
      if (line.startsWith('Listening on ')) resolve(line.slice('Listening on '.length))
    })
  })
}

startTracing()
const addresses = await Promise.all([startWorker(), startWorker()])
const workers = await connect(addresses, { balance: 'least-busy', retries: 2, use: [telemetry()] })

const http = createFrontEnd(workers.client(Model))
await once(http.listen(Number(port), '127.0.0.1'), 'listening')
const url = `http://127.0.0.1:${(http.address() as AddressInfo).port}`
console.log(`Serving ${url}, over ${workers.peers()[0]?.transport}. Try:`)
console.log(`  curl '${url}/predict?text=the+quick+bro'\n  curl -N '${url}/generate?text=two+workers'`)

for (const signal of ['SIGINT', 'SIGTERM']) {
  process.on(signal, async () => {
    http.close()
    await workers.close()
    process.exit()
  })
}
