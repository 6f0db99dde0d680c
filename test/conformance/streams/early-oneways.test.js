import { method, move, oneway, service, value } from 'rdma-rpc'
import { expect, test } from 'vitest'
import { deferred, localPair, range } from '../../support/index.js'
import { openPool } from '../memory/pair.fixture.js'

const hello = service('hello', { meet: method(value(), value()) })
const [news, alerts] = ['news', 'alerts'].map((name) => service(name, { tell: oneway(value()) }))

/** `settle` resolves once the client has read all that the server has sent. */
async function meet(connect) {
  const met = deferred()
  const pair = await localPair(hello, { meet: (_, call) => met.resolve(call.peer) }, { connect })
  const settle = () => pair.client.meet()
  await settle()
  const seen = []
  const add = (service) => pair.connection.add(service, { tell: (item) => void seen.push(item) })
  return { ...pair, peer: await met.promise, settle, seen, add }
}

test('one-way messages wait for services that the client adds late, and their window holds the rest back', async () => {
  const { peer, settle, seen, add, connection, server } = await meet({ streamWindowBytes: 100_000 })
  let sent = 0
  const tell = (index) => peer.client(index % 2 ? news : alerts).tell([index, new Uint8Array(30_000)])
  const sending = range(20).map((index) => tell(index).then(() => sent++))
  await expect.poll(() => sent).toBe(4)
  await settle()
  add(news)
  add(alerts)
  expect([sent, seen]).toEqual([4, []])
  await Promise.all(sending)
  await expect.poll(() => seen.map(([index]) => index)).toEqual(range(20))
  expect([connection.logs, server.logs]).toEqual([[], []])
})

test('a message without a service delays none that has one, and both ends log its loss', async () => {
  const { peer, settle, seen, add, connection, server } = await meet()
  add(news)
  await peer.client(alerts).tell('lost')
  await peer.client(news).tell('served')
  await settle()
  expect([seen, connection.logs]).toMatchObject([['served'], [{ error: expect.stringContaining('alerts/tell') }]])
  await expect.poll(() => server.logs).toMatchObject([{ error: expect.stringContaining('alerts/tell') }])
})

test('the blocks of a waiting message reach its handler, or are released when the connection ends', async () => {
  const [near, far] = [await openPool(), await openPool()]
  const { peer, settle, connection } = await meet({ pool: near.pool })
  await peer.client(news).tell(move(await far.alloc(Uint8Array.of(1, 2, 3))))
  await peer.client(alerts).tell(move(await far.alloc(64)))
  await settle()
  const told = new Promise((resolve) => connection.add(news, { tell: (block) => resolve([...block.view(Uint8Array)]) }))
  expect(await told).toEqual([1, 2, 3])
  await connection.close()
  expect(connection.logs).toMatchObject([{ error: expect.stringContaining('alerts/tell') }])
  await expect.poll(() => [near, far].map(({ pool }) => pool.stats().usedBytes)).toEqual([0, 0])
})
