import { readFileSync } from 'node:fs'
import { bytes, createPool, method, service, value } from 'rdma-rpc'

export const Store = service('store', {
  echo: method(bytes(), bytes()),
  block: method(value(), value()),
})

export const pinnedKiB = () => Number(/VmPin:\s+(\d+)/.exec(readFileSync('/proc/self/status', 'utf8'))[1])

/** With `exposedBytes`, every client may read and write that much of a pool, as `table`. */
export default async function serve(createServer, exposedBytes) {
  const pool = exposedBytes && (await createPool({ bytes: 2 * exposedBytes }))
  const span = await pool?.alloc(exposedBytes)
  const server = createServer(span && { expose: { table: { span, access: 'rw' } } }).add(Store, {
    echo: (message) => message,
    block: (ms) => void Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms),
  })
  return { pinnedKiB, connections: () => server.stats().connections, stop: () => pool?.close() }
}
