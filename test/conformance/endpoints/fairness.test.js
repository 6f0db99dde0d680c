import { method, oneway, service, stream, value } from 'rdma-rpc'
import { expect, test } from 'vitest'
import { deferred, localPair, range, scaled } from '../../support/index.js'

const jobs = service('jobs', {
  run: method(value(), value()),
  runLater: method(value(), value()),
  note: oneway(value()),
  feed: method(stream(value()), value()),
})
const burst = scaled(4000, 1500)
const mostInOneTurn = 600

/** Counts the jobs in each turn of the event loop. A slower machine does fewer in one, never more. */
function turnCounter() {
  const allDone = deferred()
  const seen = { done: [], inThisTurn: 0, most: 0, allDone: allDone.promise }
  seen.work = (index) => {
    if (seen.inThisTurn++ === 0) setImmediate(() => (seen.inThisTurn = 0))
    seen.most = Math.max(seen.most, seen.inThisTurn)
    for (const end = performance.now() + 0.01; performance.now() < end; );
    if (seen.done.push(index) === burst) allDone.resolve()
  }
  return seen
}

function handlersFor({ work }) {
  return {
    run: work,
    runLater: (index) => Promise.resolve(index).then(work),
    note: work,
    async feed(items) {
      for await (const index of items) work(index)
    },
  }
}

test.each([
  ['calls', (client) => range(burst).map((index) => client.run(index))],
  ['calls to an async handler', (client) => range(burst).map((index) => client.runLater(index))],
  ['one-way messages', (client) => range(burst).map((index) => client.note(index))],
  ['items', (client) => [client.feed(range(burst))]],
])("one client's burst of %s is served in order, and leaves turns for other clients", async (_, send) => {
  const seen = turnCounter()
  const { client } = await localPair(jobs, handlersFor(seen))
  await Promise.all([...send(client), seen.allDone])
  expect(seen.done).toEqual(range(burst))
  expect(seen.most).toBeLessThan(mostInOneTurn)
})
