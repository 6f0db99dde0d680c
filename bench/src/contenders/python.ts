import { spawn } from 'node:child_process'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import type { Contender } from './contender.js'
import { freeAddress, uniqueName } from './host-port.js'

const SERVER = fileURLToPath(new URL('../../python/server.py', import.meta.url))

async function clientOf(kind: 'shm' | 'tcp' | 'grpc' | 'unix'): Promise<Contender> {
  if (kind === 'grpc') return (await import('./grpc.js')).grpc
  if (kind === 'unix') return (await import('./plain-socket.js')).plainSocket(kind)
  return (await import('./rdma-rpc.js')).rdmaRpc(kind, 'value')
}

/** The usual Node.js client, and a server in Python that ends when its standard input does. */
export async function inPython(kind: 'shm' | 'tcp' | 'grpc' | 'unix'): Promise<Contender> {
  const { connect } = await clientOf(kind)
  return {
    connect,
    async serve(host) {
      const wanted = kind === 'unix' ? `unix://${uniqueName()}` : freeAddress(kind, host)
      const python = spawn(process.env.RDMA_RPC_PYTHON ?? 'python3', [SERVER, wanted], {
        stdio: ['pipe', 'pipe', 'inherit'],
      })
      for await (const address of createInterface(python.stdout)) return { address }
      throw new Error('The Python server ended before it was listening.')
    },
  }
}
