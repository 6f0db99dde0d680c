// The Python programs end when their standard input does.
import { spawn } from 'node:child_process'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import type { Contender } from './contender.js'
import { freeAddress, uniqueName } from './host-port.js'

export function startPython(program: string, ...args: string[]) {
  const path = fileURLToPath(new URL(`../../python/${program}`, import.meta.url))
  const python = spawn(process.env.RDMA_RPC_PYTHON ?? 'python3', [path, ...args], {
    stdio: ['pipe', 'pipe', 'inherit'],
    // The threads of numpy's BLAS would take the other end's core.
    env: { ...process.env, OPENBLAS_NUM_THREADS: '1', OMP_NUM_THREADS: '1' },
  })
  const lines = createInterface(python.stdout)[Symbol.asyncIterator]()
  async function nextLine(): Promise<string> {
    const { done, value } = await lines.next()
    if (done) throw new Error(`The Python program ${program} has ended.`)
    return value
  }
  return { input: python.stdin, nextLine }
}

/** The client of a Node.js contender, and a server in Python. */
export function pythonServer(
  scheme: 'shm' | 'tcp' | 'grpc' | 'unix',
  { connect }: Pick<Contender, 'connect'>,
  program = 'server.py',
): Contender {
  return {
    connect,
    async serve(host) {
      const wanted = scheme === 'unix' ? `unix://${uniqueName()}` : freeAddress(scheme, host)
      return { address: await startPython(program, wanted).nextLine() }
    },
  }
}

/** The server of a Node.js contender, and a client in Python, which does each task that it reads. */
export function pythonClient({ serve }: Contender): Contender {
  return {
    serve,
    async connect(address) {
      const { input, nextLine } = startPython('client.py', address)
      await nextLine()
      return {
        echo: () => Promise.reject(new Error('The Python client takes only whole tasks.')),
        async delegate(task, count) {
          input.write(`${task} ${count}\n`)
          return Number(await nextLine())
        },
        close: () => void input.end(),
      }
    },
  }
}
