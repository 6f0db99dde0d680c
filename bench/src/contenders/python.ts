import { spawn } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import type { Contender } from './contender.js'
import { joinHostPort } from './host-port.js'

const SERVER = fileURLToPath(new URL('../../python/server.py', import.meta.url))

/** The usual Node.js client, and a server in Python that ends when its standard input does. */
export async function inPython(kind: 'shm' | 'tcp' | 'grpc'): Promise<Contender> {
  const { connect } =
    kind === 'grpc' ? (await import('./grpc.js')).grpc : (await import('./rdma-rpc.js')).rdmaRpc(kind, 'value')
  return {
    connect,
    async serve(host) {
      const place = kind === 'shm' ? `bench-${randomUUID()}` : joinHostPort(host, 0)
      const python = spawn(process.env.RDMA_RPC_PYTHON ?? 'python3', [SERVER, `${kind}://${place}`], {
        stdio: ['pipe', 'pipe', 'inherit'],
      })
      for await (const address of createInterface(python.stdout)) return { address }
      throw new Error('The Python server ended before it was listening.')
    },
  }
}
