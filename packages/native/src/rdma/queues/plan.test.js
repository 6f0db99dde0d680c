import { checkRdmaOptions } from '@rdma-rpc/core'
import { expect, test } from 'vitest'
import { planCompletionEntries, planQueues } from './plan.js'

const roomy = {
  maxQueueDepth: 32768,
  maxCompletions: 2 ** 22,
  maxRegionBytes: 2 ** 40,
  maxSharedReceives: 32767,
  vendorId: 0x2c9,
}

test.each([{ maxQueueDepth: 128 }, { maxCompletions: 2048 }, { maxRegionBytes: 2 ** 20 }, { maxQueueDepth: 4 }])(
  'the deepest queues are cut down to a device with %j',
  (limit) => {
    const device = { ...roomy, ...limit }
    const { sendSlots, receiveSlots, slotBytes } = planQueues(checkRdmaOptions({ queueDepth: 4096 }), device, true)
    expect(Math.max(sendSlots, receiveSlots)).toBeLessThanOrEqual(device.maxQueueDepth)
    expect(sendSlots + receiveSlots).toBeLessThanOrEqual(device.maxCompletions)
    expect(receiveSlots * slotBytes).toBeLessThanOrEqual(device.maxRegionBytes)
  },
)

test('a queueDepth that is given is guaranteed in both directions', () => {
  const plan = planQueues(checkRdmaOptions({ queueDepth: 100 }), roomy, true)
  expect(plan).toMatchObject({ depth: 100, guaranteedCredits: 100, guaranteedSendBuffers: 100 })
})

test.each([
  [true, {}, {}, true],
  [false, { sharedReceiveQueue: false }, {}, true],
  [false, { queueDepth: 8 }, {}, true],
  [true, { queueDepth: 8, sharedReceiveQueue: true }, {}, true],
  [false, { sharedReceiveQueue: true }, { maxSharedReceives: 0 }, true],
  [false, {}, {}, false],
  [true, { sharedReceiveQueue: true }, {}, false],
  [false, { sharedReceiveQueue: true }, { vendorId: 0xffffff }, false],
])(
  'sharing receives is %s with %j on a device with %j (shared domain: %s)',
  (shares, options, traits, canShareDomain) => {
    expect(planQueues(checkRdmaOptions(options), { ...roomy, ...traits }, canShareDomain).sharesReceives).toBe(shares)
  },
)

test.each([
  [{}, [24, 99, 399, 399]],
  [{ maxSharedReceives: 4096 }, [24, 99, 157, 157]],
])(
  'completion queues grow to a limit, and to no more connections than can join them, with %j',
  (limits, connections) => {
    const plan = planQueues(checkRdmaOptions({}), roomy, true)
    const fitting = (_, index) =>
      planCompletionEntries(plan, { ...roomy, ...limits }, index) / (plan.sendSlots + plan.receiveSlots)
    expect(connections.map(fitting).map(Math.floor)).toEqual(connections)
  },
)
