import { localServer, startServer } from '../../support/index.js'
import { worker, workerHandlers } from './worker.fixture.js'

export const eagerly = { minMs: 10, maxMs: 50 }

/** A worker in this process. `started` has the ids of the calls that reached it. */
export async function localWorker(name, options, address) {
  const started = []
  const server = await localServer(options, address)
  server.add(
    worker,
    workerHandlers(name, (id) => started.push(id)),
  )
  return Object.assign(server, { started })
}

/** A worker in another process: by default one of its own, to stop or kill. */
export function workerProcess(settings, serverSettings) {
  const fixture = new URL('./worker.fixture.js', import.meta.url)
  return startServer(fixture, { ownProcess: true, args: [settings], ...serverSettings })
}

export function nextEvent(endpoint, event) {
  return new Promise((resolve) => endpoint.on(event, resolve))
}

/** Blocks this thread, as a long computation does. */
export function stall(ms) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms)
}
