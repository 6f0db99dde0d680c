import { expect, test } from 'vitest'
import { dial, failureOf, localServer } from '../support/index.js'
import { freeName, testCluster } from './cluster.fixture.js'
import { workers } from './contract.fixture.js'

testCluster('shm', freeName, 'shm')

test('calls take turns on several connections to one server', async () => {
  const peers = new Set()
  const server = (await localServer()).add(workers, { id: (_, call) => peers.add(call.peer).size })
  const connection = await dial(server.address, { connections: 3 })
  const { id } = connection.client(workers)
  expect([await id(), await id(), await id(), await id()]).toEqual([1, 2, 3, 3])
  expect((await dial([server.address], { connections: 2 })).peers()).toHaveLength(2)
  await server.close()
  expect((await failureOf(dial(server.address, { connections: 3 }))).message).toMatch(/^Cannot connect to/)
})

test.each([0, 1.5, '2', 1025])('connections: %j is refused', async (connections) => {
  expect((await failureOf(dial('tcp://127.0.0.1:1', { connections }))).message).toContain('connections must be')
})
