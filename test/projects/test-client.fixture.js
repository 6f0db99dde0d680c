import { readFileSync } from 'node:fs'
import { method, service, value } from 'rdma-rpc'
import { testClient } from 'rdma-rpc/testing'

const mirror = service('mirror', { echo: method(value(), value()) })
const reply = await testClient(mirror, { echo: (input) => input }).echo('hi')
const sockets = process.getActiveResourcesInfo().filter((kind) => kind.startsWith('TCP'))
const hasAddon = readFileSync('/proc/self/maps', 'utf8').includes('rdma_rpc.node')
console.log(JSON.stringify({ reply, sockets, hasAddon }))
