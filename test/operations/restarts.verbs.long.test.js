import { test } from 'vitest'
import { killAndRestart, rollingRestart } from '../conformance/endpoints/restarts.fixture.js'

const freeAddress = () => `rdma://${process.env.RDMA_RPC_TEST_HOST}:0`

test('three rolling restarts lose no call', () => rollingRestart(freeAddress, { rounds: 3, callers: 8 }))

test('fifty kills leave no call unsettled, and repeat only idempotent ones', () =>
  killAndRestart(freeAddress, { kills: 50, callers: 8 }))
