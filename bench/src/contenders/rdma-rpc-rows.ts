import { randomUUID } from 'node:crypto'
import { connect, createServer, list, method, optional, service, struct, value } from 'rdma-rpc'
import type { Row } from '../load/pages.js'
import type { Entry } from '../load/payloads.js'
import type { Contender } from './contender.js'

const unchanged = { balance: 'f64', rating: 'f64', active: 'bool', name: 'string', email: 'string' } as const
const address = struct({ city: 'string', zip: 'u32' })
const tags = list('string')

export const pageSchema = list(struct({ id: 'u32', visits: 'u16', ...unchanged, address, tags }))

/** A later release: two fields added, one number widened, and another order. */
const laterPageSchema = list(
  struct({ tags, tier: optional('u8', 1), id: 'u32', address, ...unchanged, visits: 'u32', phone: optional('string') }),
)

const echoEntry = method(value<Entry>(), value<Entry>())
const byValue = service('rows', { echoEntry, echoPage: method(value<Row[]>(), value<Row[]>()) })
const bySchema = service('rows', { echoEntry, echoPage: method(pageSchema, pageSchema) })
const byLaterSchema = service('rows', { echoEntry, echoPage: method(laterPageSchema, laterPageSchema) })

const echo = <T>(received: T): T => received
const handlers = { echoEntry: echo, echoPage: echo }

/** With `evolved` the server has the later schema, so each end adapts to the other's. */
export function rowsOverShm(payload: 'value' | 'struct' | 'evolved'): Contender {
  return {
    async serve() {
      const server = createServer()
      if (payload === 'value') server.add(byValue, handlers)
      else if (payload === 'struct') server.add(bySchema, handlers)
      else server.add(byLaterSchema, handlers)
      return { address: await server.listen(`shm://bench-${randomUUID()}`) }
    },

    async connect(address) {
      const connection = await connect(address)
      const client = payload === 'value' ? connection.client(byValue) : connection.client(bySchema)
      return { echo: client.echoEntry, echoPage: client.echoPage, close: () => connection.close() }
    },
  }
}
