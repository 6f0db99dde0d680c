import { readFileSync } from 'node:fs'
import { runCheck } from './checks.fixture.js'
import { serve } from './server.fixture.js'

/** One process is both the server and the client, because a process takes long to start in a guest. */
export default async (create) => ({
  stop: await serve(create),
  runCheck,
  loaded: () => ({
    entry: import.meta.resolve('rdma-rpc'),
    addons: [...new Set(readFileSync('/proc/self/maps', 'utf8').match(/\/.*rdma_rpc\.node/g))],
  }),
})
