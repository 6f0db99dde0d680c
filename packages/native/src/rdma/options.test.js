import { expect, test } from 'vitest'
import { planLayout } from './layout.js'
import { checkRdmaOptions } from './options.js'

test.each([
  [null, 'rdma must be an object'],
  [{ sourceAddress: '192.0.2.1:7000' }, 'rdma.sourceAddress'],
  [{ trafficClass: 256 }, 'rdma.trafficClass'],
  [{ ackTimeoutMs: 0 }, 'rdma.ackTimeoutMs'],
  [{ ackTimeoutMs: Number.NaN }, 'rdma.ackTimeoutMs'],
  [{ queueDepth: 0 }, 'rdma.queueDepth'],
  [{ bufferBytes: 1023 }, 'rdma.bufferBytes'],
  [{ windows: 'no' }, 'rdma.windows'],
])('%j is refused by name', (options, name) => {
  const refusal = expect.objectContaining({ code: 'INVALID_ARGUMENT', message: expect.stringContaining(name) })
  expect(() => checkRdmaOptions(options)).toThrow(refusal)
})

test('an ACK timeout is rounded up, and never to the value that means none', () => {
  const exponents = [0.001, 67, 68, 3_600_000].map(
    (ackTimeoutMs) => checkRdmaOptions({ ackTimeoutMs }).ackTimeoutExponent,
  )
  expect(exponents).toEqual([1, 14, 15, 30])
})

test.each([{ maxQueueDepth: 128 }, { maxCompletions: 2048 }, { maxRegionBytes: 2 ** 20 }, { maxQueueDepth: 4 }])(
  'the deepest queues are cut down to a device with %j',
  (limit) => {
    const device = { maxQueueDepth: 32768, maxCompletions: 2 ** 22, maxRegionBytes: 2 ** 40, ...limit }
    const { depth, workSlots, receiveSlots, totalBytes } = planLayout(checkRdmaOptions({ queueDepth: 4096 }), device)
    expect(Math.max(depth + workSlots, receiveSlots)).toBeLessThanOrEqual(device.maxQueueDepth)
    expect(depth + workSlots + receiveSlots).toBeLessThanOrEqual(device.maxCompletions)
    expect(totalBytes).toBeLessThanOrEqual(device.maxRegionBytes)
  },
)
