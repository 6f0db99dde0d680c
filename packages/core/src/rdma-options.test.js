import { expect, test } from 'vitest'
import { checkRdmaOptions } from './rdma-options.js'

test.each([
  [null, 'rdma must be an object'],
  [{ sourceAddress: '192.0.2.1:7000' }, 'rdma.sourceAddress'],
  [{ trafficClass: 256 }, 'rdma.trafficClass'],
  [{ ackTimeoutMs: 0 }, 'rdma.ackTimeoutMs'],
  [{ ackTimeoutMs: Number.NaN }, 'rdma.ackTimeoutMs'],
  [{ queueDepth: 0 }, 'rdma.queueDepth'],
  [{ bufferBytes: 1023 }, 'rdma.bufferBytes'],
  [{ sharedReceiveQueue: 'auto' }, 'rdma.sharedReceiveQueue'],
  [{ relaxedOrdering: 1 }, 'rdma.relaxedOrdering'],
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
