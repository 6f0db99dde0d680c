import { expect, test } from 'vitest'
import { failureOf } from '../support/observe.js'
import { closedAfterTest, thrownBy, verbsError } from './checks.fixture.js'
import { allocate, resolve } from './connections.fixture.js'
import { sharingReceives } from './shared-receives.fixture.js'

test('queue pairs take receives from one queue, and each completion names the one that did', async () => {
  const { completions, queue, pairs, sink, post } = await sharingReceives(2)
  post(0, 1, 2)
  for (const [id, from] of [1, 0, 1].entries()) {
    await pairs[from].send()
    const { queuePair, ...completion } = await completions.next()
    expect(completion).toEqual({ id, status: 'SUCCESS', operation: 'receive', byteLength: 8 })
    expect(queuePair).toBe(pairs[from].id.queuePair)
    expect(sink.bytes[8 * id]).toBe(from + 1)
  }
  expect(pairs[0].id.sharedReceiveQueue).toBe(queue)
  expect(pairs[0].client.id.sharedReceiveQueue).toBeUndefined()
})

test('the limit event comes when the queue runs low, and its wait can be aborted or closed', async () => {
  const { queue, pairs, post } = await sharingReceives(1)
  post(0, 1, 2, 3)
  let isReached = false
  const reached = queue.limitReached(2).then(() => {
    isReached = true
  })
  expect(await failureOf(queue.limitReached(1))).toEqual(verbsError('EBUSY', 'ibv_modify_srq'))
  await pairs[0].send()
  expect(isReached).toBe(false)
  for (const _ of [1, 2]) await pairs[0].send()
  await reached

  const controller = new AbortController()
  const aborted = failureOf(queue.limitReached(1, { signal: controller.signal }))
  controller.abort(new Error('enough'))
  expect((await aborted).message).toBe('enough')
  const closed = failureOf(queue.limitReached(1))
  queue.close()
  expect(await closed).toEqual(verbsError('EBADF', 'ibv_modify_srq'))
})

test("closing a queue pair keeps its completions and the others' receives; closing the queue frees the rest", async () => {
  const { pool, completions, queue, pairs, sink, post } = await sharingReceives(2)
  post(0, 1, 2)
  await pairs[0].send()
  pairs[0].id.queuePair.close()
  await pairs[1].send()
  expect([await completions.next(), await completions.next()].map(({ id, status }) => [id, status])).toEqual([
    [0, 'SUCCESS'],
    [1, 'SUCCESS'],
  ])

  const { usedBytes } = pool.stats()
  queue.close()
  sink.region.close()
  sink.block.release()
  expect(pool.stats().usedBytes).toBeLessThan(usedBytes)
  expect(pairs[1].id.queuePair).toBeUndefined()
  expect(thrownBy(() => post(3))).toEqual(verbsError('EBADF', 'ibv_post_srq_recv'))
})

test('closing a domain destroys its queues before the regions on which they have receives', async () => {
  const { pool, domain, queue } = await sharingReceives(0)
  const regions = []
  for (let id = 0; id < 4; id++) {
    const { region } = await allocate(pool, { domain }, 8, { localWrite: true })
    queue.postReceive({ id, region })
    regions.push(region)
  }
  // Under a card's profile, the wrong order breaks a rule.
  domain.close()
  expect(thrownBy(() => queue.postReceive({ id: 0, region: regions[0] }))).toEqual(
    verbsError('EBADF', 'ibv_post_srq_recv'),
  )
})

test('what would overfill a queue, or mix the two kinds of receives, is refused', async () => {
  const { listener, context, domain, queue, options, pairs, sink, post } = await sharingReceives(1)
  post(0, 1, 2, 3)
  expect(thrownBy(() => post(0))).toEqual(verbsError('ENOMEM', 'ibv_post_srq_recv', 'every slot is taken'))
  const ownReceive = () => pairs[0].id.queuePair.postReceive({ id: 1, region: sink.region })
  expect(thrownBy(ownReceive)).toEqual(verbsError('EINVAL', 'ibv_post_recv', 'has a shared receive queue'))
  for (const depth of [0, '4', context.limits.maxSharedReceives + 1]) {
    expect(thrownBy(() => domain.createSharedReceiveQueue(depth))).toEqual(
      verbsError('EINVAL', 'ibv_create_srq', 'depth'),
    )
  }
  expect(await failureOf(queue.limitReached(5))).toEqual(verbsError('EINVAL', 'ibv_modify_srq', 'from 1 to 4'))

  const id = await resolve(listener.address)
  closedAfterTest(id.channel)
  for (const [more, code, message] of [
    [{ sharedReceiveQueue: {} }, 'EINVAL', 'must be a SharedReceiveQueue'],
    [{ sharedReceiveQueue: queue, receiveDepth: 4 }, 'EINVAL', 'Leave receiveDepth out'],
    [{}, 'EINVAL', 'receiveDepth must be'],
    [{ sharedReceiveQueue: domain.createSharedReceiveQueue(1000) }, 'ENOMEM', 'no room for 1000 shared receives'],
  ]) {
    expect(thrownBy(() => id.createQueuePair({ ...options, ...more }))).toEqual(
      verbsError(code, 'rdma_create_qp', message),
    )
  }
})
