import cluster from 'node:cluster'
import { setTimeout as sleep } from 'node:timers/promises'
import { createServer } from 'rdma-rpc'
import { workers } from './contract.fixture.js'

const { address, tls } = JSON.parse(process.env.SETTINGS)
const { id } = cluster.worker
const server = createServer({ tls }).add(workers, { id: (afterMs) => (afterMs ? sleep(afterMs, id) : id) })
process.once('SIGTERM', () => server.close({ graceMs: Infinity }).then(() => process.exit()))
process.send(
  await server.listen(address).then(
    (bound) => ({ id, address: bound }),
    ({ message }) => ({ id, error: message }),
  ),
)
