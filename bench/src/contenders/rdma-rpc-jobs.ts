import { randomUUID } from 'node:crypto'
import { batched, connect, createServer, method, service, value } from 'rdma-rpc'
import { computeBatch, createWorker, JOBS_IN_BATCH, type JobKind } from '../load/jobs.js'
import type { Entry } from '../load/payloads.js'
import type { Contender } from './contender.js'
import { joinHostPort } from './host-port.js'

const job = method(value(), value())
const Jobs = service('jobs', { echo: method(value<Entry>(), value<Entry>()), compute: job, await: job, batch: job })

/** A server with default options, for the overload scenario. */
export function rdmaRpcJobs(transport: 'shm' | 'tcp'): Contender {
  return {
    async serve(host) {
      const work = createWorker()
      const server = createServer().add(Jobs, {
        echo: (received) => received,
        compute: (_, call) => work('compute', () => call.remainingMs > 0),
        await: (_, call) => work('await', () => call.remainingMs > 0),
        batch: batched(computeBatch, { maxSize: JOBS_IN_BATCH }),
      })
      const place = transport === 'shm' ? `bench-${randomUUID()}` : joinHostPort(host, 0)
      return { address: await server.listen(`${transport}://${place}`) }
    },

    async connect(address) {
      const connection = await connect(address)
      const client = connection.client(Jobs)
      const job = (kind: JobKind, timeoutMs: number) =>
        client[kind](undefined, { timeoutMs }).then(
          () => true,
          () => false,
        )
      return { echo: client.echo, job, close: () => connection.close() }
    },
  }
}
