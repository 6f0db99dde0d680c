import { expect, test } from 'vitest'
import { sharingReceives } from './shared-receives.fixture.js'

test('the block of a region that is closed under a shared receive is not reused until the queue has closed', async () => {
  const { pool, queue, sink, post } = await sharingReceives(1)
  post(0)
  const { usedBytes } = pool.stats()
  sink.region.close()
  sink.block.release()
  expect(pool.stats().usedBytes).toBe(usedBytes)
  queue.close()
  expect(pool.stats().usedBytes).toBeLessThan(usedBytes)
})
