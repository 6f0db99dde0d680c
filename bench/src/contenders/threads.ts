// Both ends in the client's process: the server runs in a worker thread, which this file is also the program of.
import { once } from 'node:events'
import { isMainThread, type MessagePort, parentPort, Worker, workerData } from 'node:worker_threads'
import type { Contender, Session } from './contender.js'
import { createCaller, createResponder, type Deliver, type Message } from './minimal-rpc.js'

type Way = 'shm' | 'port'

const overShm = async () => (await import('./production.js')).withFeatures('shm', {})

function sendTo(port: MessagePort | Worker): Deliver {
  return (...message) => port.postMessage(message)
}

function receiveFrom(port: MessagePort | Worker, deliver: Deliver): void {
  port.on('message', (message: Message) => deliver(...message))
}

async function connectTo(worker: Worker, way: Way): Promise<Session> {
  if (way === 'shm') return (await overShm()).connect((await once(worker, 'message'))[0])
  const caller = createCaller(sendTo(worker))
  receiveFrom(worker, caller.settle)
  return { ...caller, close() {} }
}

export function betweenThreads(way: Way): Contender {
  return {
    serve: async () => ({ address: 'a thread of the client' }),
    async connect() {
      const worker = new Worker(new URL(import.meta.url), { workerData: way })
      const session = await connectTo(worker, way)
      return {
        ...session,
        async close() {
          await session.close()
          await worker.terminate()
        },
      }
    },
  }
}

if (!isMainThread && parentPort) {
  if (workerData === 'port') receiveFrom(parentPort, createResponder(sendTo(parentPort)))
  else parentPort.postMessage((await (await overShm()).serve('')).address)
}
