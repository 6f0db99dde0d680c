import { setImmediate as nextTurn } from 'node:timers/promises'
import { getHeapSpaceStatistics } from 'node:v8'
import { method, oneway, service, stream, value } from 'rdma-rpc'
import { expect, test } from 'vitest'
import { collect, localPair, range } from '../../support/index.js'

const Pages = service('Pages', {
  echo: method(value(), value()),
  note: oneway(value()),
  repeat: method(value(), stream(value())),
  relay: method(stream(value()), stream(value())),
})
const handlers = {
  echo: (page) => page,
  note: () => {},
  repeat: (page) => [page],
  relay: (pages) => pages,
}

const pageHeapBytes = 20_000 * 64
/** Too large for one frame on any link, so that it waits in the outbox. */
const newPage = () => range(20_000).map((index) => [index + 0.5])
const oldBytes = () => getHeapSpaceStatistics().find((space) => space.space_name === 'old_space').space_used_size

test.each([
  ['a call', (client) => client.echo(newPage())],
  ['a one-way message', (client) => client.note(newPage(), { metadata: { a: 'b' } })],
  ['a stream of results', (client) => collect(client.repeat(newPage()))],
  ['streams both ways', (client) => collect(client.relay([newPage()]))],
])('the payload of %s is garbage for the next young collection', async (_, use) => {
  const { client } = await localPair(Pages, handlers)
  const promoted = []
  for (const _ of range(9)) {
    // Otherwise a collection in the middle of the call would promote what it still uses.
    globalThis.gc({ type: 'minor' })
    await use(client)
    await client.echo(0)
    await nextTurn()
    const before = oldBytes()
    for (const _ of range(2)) globalThis.gc({ type: 'minor' })
    promoted.push(oldBytes() - before)
  }
  // A closure in the old generation promotes the page in every round. V8's inline caches promote it in some: they hold
  // the first closure that they see after each full collection.
  expect(Math.min(...promoted)).toBeLessThan(pageHeapBytes / 4)
})
