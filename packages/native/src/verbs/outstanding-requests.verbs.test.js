import { expect, onTestFinished, test } from 'vitest'
import { requestsOf } from './completion-queue.js'
import { devices } from './index.js'
import { newTicket } from './outstanding-requests.js'

test("flushing a queue pair's requests keeps their order, and does not go through those of the others", () => {
  const context = devices()[0].open()
  onTestFinished(() => context.close())
  const completions = context.createCompletionQueue(256)
  const requests = requestsOf(completions)
  const queuePairs = Array.from({ length: 64 }, () => ({}))
  let visits = 0
  for (let id = 0; id < 256; id++) {
    requests.add(newTicket(), {
      get queuePair() {
        visits++
        return queuePairs[id % 64]
      },
      operation: 'receive',
      id,
      onDone() {},
    })
  }

  for (const queuePair of queuePairs) requests.flush(queuePair, 0)

  const flushed = requests.waitQueue.ready.takeAll()
  expect(flushed).toHaveLength(256)
  expect(flushed.slice(0, 5).map(({ id }) => id)).toEqual([0, 64, 128, 192, 1])
  expect(visits).toBeLessThanOrEqual(4 * 256)
})
