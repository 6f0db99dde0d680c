import { method, service, stream, value } from 'rdma-rpc'
import { testClient } from 'rdma-rpc/testing'
import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { collect, failureOf, localPair, localServer, range } from '../../support/index.js'

const mirror = service('mirror', {
  echo: method(value(), value()),
  count: method(value(), stream(value())),
  hang: method(value(), value()),
})
const handlers = { echo: (input) => input, count: (length) => range(length), hang: () => new Promise(() => {}) }

const timers = ['Timeout', 'Interval', 'Immediate'].flatMap((kind) => [`set${kind}`, `clear${kind}`])
beforeEach(() => vi.useFakeTimers({ toFake: [...timers, 'Date', 'performance', 'hrtime'] }))
afterEach(() => vi.useRealTimers())

async function exercise(client) {
  const sizes = [0, 1, 2 ** 20]
  const replies = await Promise.all(sizes.map((size) => client.echo(new Uint8Array(size))))
  expect(replies.map(({ length }) => length)).toEqual(sizes)
  expect(await collect(client.count(3000))).toHaveLength(3000)
  expect((await failureOf(client.hang(0, { timeoutMs: 5 }))).code).toBe('DEADLINE_EXCEEDED')
}

test('with fake timers, a client connects, calls, reconnects and closes', async () => {
  const { server, connection, client } = await localPair(mirror, handlers)
  await exercise(client)
  await server.close()
  const successor = (await localServer({}, server.address)).add(mirror, handlers)
  expect(await client.echo('back', { waitForReady: true })).toBe('back')
  expect(vi.getTimerCount()).toBe(0)
  await connection.close()
  await successor.close()
})

test('with fake timers, a test client calls', () => exercise(testClient(mirror, handlers)))
