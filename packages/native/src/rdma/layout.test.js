import { checkRdmaOptions } from '@rdma-rpc/core'
import { expect, test } from 'vitest'
import { planLayout } from './layout.js'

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
