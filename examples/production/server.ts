import { createServer, type Middleware, RpcError } from 'rdma-rpc'
import { Prices } from './contract.js'

const requireTenant: Middleware = async (call, next) => {
  if (call.metadata.tenant !== 'acme') throw new RpcError('PERMISSION_DENIED', 'This tenant has no account.')
  await next()
}

const server = createServer({ use: [requireTenant] }).add(Prices, {
  quote: ({ item }) => ({ item, cents: 1999 }),
})
const addresses = process.argv.length > 2 ? process.argv.slice(2) : ['shm://prices']
for (const address of addresses) console.log('Listening on', await server.listen(address))
process.once('SIGINT', () => void server.close())
