import { createServer } from 'rdma-rpc'

const listening = process.argv.slice(2).map((address) => createServer().listen(address))
await Promise.all(listening)
console.log('listening')
