// Makes calls until V8 has compiled them, and then runs a full collection with none in flight.
import { setTimeout as sleep } from 'node:timers/promises'
import { connect, createServer, method, service, struct, value } from 'rdma-rpc'

const Row = struct({ id: 'u32', key: 'string' })
const Echo = service('echo', { value: method(value(), value()), row: method(Row, Row) })
const use = [(call, next) => call.metadata.tenant && next()]
const server = createServer({ use }).add(Echo, { value: (input) => input, row: (input) => input })
const connection = await connect(await server.listen(process.argv[2]), { use })
const client = connection.client(Echo)

class Unkept {
  constructor(id) {
    this.id = id
  }
}

// It must be dropped, or else the trace shows nothing.
function control(id) {
  globalThis.latest = new Unkept(id)
  globalThis.latest = undefined
}

async function callMany() {
  for (let id = 0; id < 1000; id++) {
    await client.value({ id, key: 'user' }, { timeoutMs: 60_000, metadata: { tenant: 'a' } })
    await client.row({ id, key: 'user' }, { timeoutMs: 60_000, metadata: { tenant: 'a' } })
  }
}

await Promise.all(Array.from({ length: 16 }, callMany))
Array.from({ length: 100_000 }, (_, id) => id).forEach(control)
await sleep(10)
// V8 spares an unused shape for two collections.
for (let count = 0; count < 3; count++) globalThis.gc()
await connection.close()
await server.close()
