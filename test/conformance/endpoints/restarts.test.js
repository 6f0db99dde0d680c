import { test } from 'vitest'
import { freeAddress, link, scaled } from '../../support/index.js'
import { killAndRestart, rollingRestart } from './restarts.fixture.js'

// A process takes seconds to start in a guest, so there the servers share one. The long tests give each its own.
test('a rolling restart of three servers under load loses no call', () =>
  rollingRestart(freeAddress, { rounds: 1, callers: scaled(16, 3), ownProcess: link !== 'rdma' }))

test('kills, one in mid-handshake, leave no call unsettled and repeat only idempotent ones', () =>
  killAndRestart(freeAddress, { kills: scaled(4, 2), callers: scaled(16, 4) }))
