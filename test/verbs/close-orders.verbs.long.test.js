import { expect, test } from 'vitest'
import { closedAfterTest } from './checks.fixture.js'
import { allocate, closeEnd, equip, host, kernelObjects, quietPool, resolve } from './connections.fixture.js'

function permutations(items) {
  if (items.length === 1) return [items]
  return items.flatMap((item, index) => permutations(items.toSpliced(index, 1)).map((rest) => [item, ...rest]))
}

test('every order of closing frees the block and every object of the kernel', async () => {
  const pool = closedAfterTest(await quietPool())
  // rdma-core keeps a domain of its own from the first use of a device.
  closeEnd(equip(await resolve({ host, port: 1 })))
  const before = kernelObjects()
  for (const order of permutations(['context', 'domain', 'region', 'completions', 'queuePair', 'id', 'channel'])) {
    const end = equip(await resolve({ host, port: 1 }))
    const { block, region } = await allocate(pool, end, 64)
    end.queuePair.postReceive({ id: 1, region })
    block.release()
    for (const kind of order) ({ ...end, region })[kind].close()
    expect(pool.stats().usedBytes, order.join()).toBe(0)
  }
  expect(kernelObjects()).toBeLessThanOrEqual(before)
})
