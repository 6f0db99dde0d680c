import * as rpc from 'rdma-rpc'
import { testClient } from 'rdma-rpc/testing'
import roundTrips from './round-trips.cjs'

// A failing handler makes the default logger write, which needs pino or does without.
const failing = rpc.service('failing', { fail: rpc.method(rpc.value(), rpc.value()) })
testClient(failing, { fail: () => Promise.reject(new Error('for the log')) })
  .fail()
  .catch(() => roundTrips(rpc))
