import { expect, test } from 'vitest'
import { makeCertificate } from '../../packages/core/src/tcp/certificates.fixture.ts'
import { dial, failureOf } from '../support/index.js'
import { freeName, runClient, startCluster, testCluster } from './cluster.fixture.js'
import { workers } from './contract.fixture.js'

testCluster('tcp', () => 'tcp://127.0.0.1:0', 'tcp')
testCluster('auto', () => 'auto://127.0.0.1:0', 'shm')

test('auto:// clients that fall back to TCP are spread too', async () => {
  const { address } = await startCluster('auto://127.0.0.1:0', 2)
  const withoutAddon = { env: { RDMA_RPC_ADDON: '/no/such/addon' } }
  expect(await runClient(address, withoutAddon)).toEqual(['tcp 1', 'tcp 1', 'tcp 2', 'tcp 2'])
})

test('a worker that is disconnected lets go of its TLS clients too', async () => {
  const { key, cert } = makeCertificate('server')
  const cluster = await startCluster('tcp://127.0.0.1:0', 1, { tls: { key: String(key), cert: String(cert) } })
  const connection = await dial(cluster.address, { tls: { ca: cert } })
  await cluster.start()
  expect(await cluster.end(1, 'disconnect')).toEqual({ code: 0 })
  expect(await connection.client(workers).id()).toBe(2)
})

test("another cluster's address is in use", async () => {
  const { address } = await startCluster(freeName(), 1)
  expect((await (await startCluster(address, 0)).start()).error).toContain('The name is in use')
})

test('once the last worker has gone, calls stop waiting for another', async () => {
  const cluster = await startCluster(freeName(), 1)
  const connection = await dial(cluster.address)
  await cluster.end(1, 'close')
  expect((await failureOf(connection.client(workers).id())).code).toBe('UNAVAILABLE')
})
