import { randomUUID } from 'node:crypto'
import { describe, test } from 'vitest'
import { killAndRestart, rollingRestart } from '../conformance/endpoints/restarts.fixture.js'

describe.each(['tcp', 'shm', 'auto'])('over %s', (scheme) => {
  const freeAddress = () => (scheme === 'shm' ? `shm://test-${randomUUID()}` : `${scheme}://127.0.0.1:0`)

  test('ten rolling restarts lose no call', () => rollingRestart(freeAddress, { rounds: 10, callers: 64 }))

  test('fifty kills leave no call unsettled, and repeat only idempotent ones', () =>
    killAndRestart(freeAddress, { kills: 50, callers: 64 }))
})
