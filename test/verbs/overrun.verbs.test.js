import { expect, test } from 'vitest'
import { range } from '../support/observe.js'
import { connected, thrownBy, verbsError } from './checks.fixture.js'

test('a small completion queue refuses requests rather than overrun, and poll() takes more than a batch', async () => {
  const { client, server } = await connected({ depth: 200, entries: 40 })
  const [{ region }, remote] = [await client.memory(8), await server.memory(8)]
  let posted = 0

  const error = thrownBy(() => {
    for (; posted < 200; posted++) client.queuePair.postWrite({ id: posted, region }, remote.region)
  })

  expect(error).toEqual(verbsError('ENOMEM', 'ibv_post_send', 'completion queue'))
  expect(posted).toBeGreaterThanOrEqual(40)
  const polled = []
  await expect.poll(() => polled.push(...client.completions.poll())).toBe(posted)
  expect(polled).toEqual(range(posted).map((id) => ({ id, status: 'SUCCESS', operation: 'write', byteLength: 8 })))
})
