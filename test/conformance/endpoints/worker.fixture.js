import { appendFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { method, service, value } from 'rdma-rpc'

export const worker = service('worker', {
  name: method(value(), value()),
  /** Both note their `id`, wait `ms`, and return the server's name. */
  charge: method(value(), value()),
  look: method(value(), value(), { idempotent: true }),
})

export function workerHandlers(name, note = () => {}) {
  const work = async ({ id, ms = 0 }, call) => {
    note(id)
    await sleep(ms, undefined, { signal: call.signal })
    return name
  }
  return { name: () => name, charge: work, look: work }
}

/** The `journal` file outlives a kill. With `holdsHandshakes`, `authenticate` never returns. */
export default (createServer, { name = 'worker', journal, holdsHandshakes } = {}) => {
  const started = []
  let handshakes = 0
  const authenticate = () => {
    handshakes++
    return !holdsHandshakes || new Promise(() => {})
  }
  const note = (id) => (journal ? appendFileSync(journal, `${id}\n`) : started.push(id))
  createServer({ authenticate }).add(worker, workerHandlers(name, note))
  return { started: () => started, handshakes: () => handshakes }
}
