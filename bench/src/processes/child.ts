// The program of every measured process: `child.js CONTENDER` is a client, and `child.js CONTENDER HOST` a server.
import { createBirpc } from 'birpc'
import { findContender } from '../contenders/catalogue.js'
import { createClientEnd } from './client-end.js'
import { createServerEnd } from './server-end.js'

const [id = '', host] = process.argv.slice(2)
// Loading starts now, so that the two ends of a pair do it side by side. A failure is the first command's answer.
const loading = findContender(id).load()
loading.catch(() => {})
const load = () => loading

createBirpc(host === undefined ? createClientEnd(load) : createServerEnd(load, host), {
  post: (message) => process.send?.(message, () => {}),
  on: (listener) => process.on('message', listener),
})
process.on('disconnect', () => process.exit())
