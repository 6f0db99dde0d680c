import { method, service, value } from 'rdma-rpc'
import { expect, test } from 'vitest'
import { dial, failureOf, range } from '../../support/index.js'
import { eagerly, localWorker } from './endpoints.fixture.js'
import { worker } from './worker.fixture.js'

async function cluster(options) {
  const servers = await Promise.all(['a', 'b', 'c'].map((name) => localWorker(name)))
  const addresses = servers.map(({ address }) => address)
  const connection = await dial(addresses, { reconnect: eagerly, ...options })
  await expect.poll(() => connection.peers().length).toBe(3)
  return { servers, connection, client: connection.client(worker) }
}

/** Who answers six calls in a row, in alphabetical order. */
async function spread(client) {
  const names = []
  for (const _ of range(6)) names.push(await client.name())
  return names.sort().join('')
}

test('round-robin takes turns, also with a server gone and after it is back', async () => {
  const { servers, connection, client } = await cluster()
  expect(await spread(client)).toBe('aabbcc')
  await servers[1].close()
  expect(await spread(client)).toBe('aaaccc')
  await localWorker('d', {}, servers[1].address)
  await expect.poll(() => connection.peers().length).toBe(3)
  expect(await spread(client)).toBe('aaccdd')
})

test('least-busy shares an idle cluster evenly, and avoids a server that has work', async () => {
  const { servers, connection, client } = await cluster({ balance: 'least-busy' })
  expect(await spread(client)).toBe('aabbcc')
  const busy = connection.peers().find(({ address }) => address === servers[0].address)
  failureOf(busy.client(worker).charge({ ms: 1e6 }))
  expect(await spread(client)).toBe('bbbccc')
})

test('health steers calls, for a whole server or one service', async () => {
  const { servers, connection, client } = await cluster()
  const other = service('other', { name: method(value(), value()) })
  for (const [index, server] of servers.entries()) server.add(other, { name: () => 'abc'[index] })
  servers[0].setServing(false)
  servers[1].setServing(false, worker)
  await expect.poll(() => spread(client)).toBe('cccccc')
  expect(await spread(connection.client(other))).toBe('bbbccc')

  servers[0].setServing(true)
  servers[1].setServing(true, worker)
  await expect.poll(() => spread(client)).toBe('aabbcc')
})

test('a server that is not serving yet gets no balanced call, but answers a direct one', async () => {
  const server = await localWorker('warming')
  server.setServing(false)
  const client = (await dial([server.address])).client(worker)
  expect(await failureOf(client.name())).toMatchObject({
    code: 'UNAVAILABLE',
    message: expect.stringContaining('serving'),
  })
  expect(await (await dial(server.address)).client(worker).name()).toBe('warming')
  const waiting = client.name(undefined, { waitForReady: true })
  server.setServing(true)
  expect(await waiting).toBe('warming')
})

test('one server is enough to connect, the others join later, and an address given twice counts once', async () => {
  const [early, late] = [await localWorker('a'), await localWorker('unused')]
  await late.close()
  const connection = await dial([late.address, early.address, early.address], { reconnect: eagerly })
  expect(await spread(connection.client(worker))).toBe('aaaaaa')
  await localWorker('b', {}, late.address)
  await expect.poll(() => spread(connection.client(worker))).toBe('aaabbb')
  expect(connection.stats().connections).toBe(2)
})

test('an empty list and an unknown policy are refused', async () => {
  expect((await failureOf(dial([]))).code).toBe('INVALID_ARGUMENT')
  expect((await failureOf(dial(['shm://unused'], { balance: 'random' }))).message).toContain('least-busy')
})
