import dns from 'node:dns/promises'
import { beforeEach, expect, test, vi } from 'vitest'
import { makeCertificate } from '../../packages/core/src/tcp/certificates.fixture.ts'
import { eagerly, localWorker } from '../conformance/endpoints/endpoints.fixture.js'
import { worker } from '../conformance/endpoints/worker.fixture.js'
import { dial, failureOf, range } from '../support/index.js'

/** The last bytes of the loopback addresses that the name has. No look-up leaves the process. */
let records
let lookup
beforeEach(() => {
  lookup = vi.spyOn(dns, 'lookup').mockImplementation(async (name) => {
    if (records.length === 0) throw new Error(`getaddrinfo ENOTFOUND ${name}`)
    return records.map((last) => ({ address: `127.0.0.${last}`, family: 4 }))
  })
  return () => lookup.mockRestore()
})

/** Three servers on one port, as the pods of a headless service are. Each is named after its last byte. */
async function pods(options) {
  const first = await localWorker(1, options)
  const { port } = new URL(first.address)
  const others = await Promise.all([2, 3].map((last) => localWorker(last, options, `tcp://127.0.0.${last}:${port}`)))
  return { servers: [first, ...others], name: `tcp://workers.invalid:${port}` }
}

async function answering(client) {
  return [...new Set(await Promise.all(range(6).map(() => client.name())))].sort()
}

test('calls follow the records as they change, and a call on a dropped server finishes', async () => {
  const { servers, name } = await pods()
  records = [1]
  const connection = await dial([name], { resolveIntervalMs: 20 })
  const client = connection.client(worker)
  const running = client.charge({ ms: 500 })
  records = [2, 3]
  await expect.poll(() => answering(client)).toEqual([2, 3])
  expect(await running).toBe(1)
  await expect.poll(() => servers[0].stats().connections).toBe(0)
  records = [3, 1]
  await expect.poll(() => answering(client)).toEqual([1, 3])
})

test('a server that has left the name serves on until one of its successors does', async () => {
  const { servers, name } = await pods()
  servers[1].setServing(false)
  records = [1]
  const connection = await dial([name], { resolveIntervalMs: 20 })
  const client = connection.client(worker)
  records = [2]
  await expect.poll(() => servers[1].stats().connections).toBe(1)
  expect(await answering(client)).toEqual([1])
  servers[1].setServing(true)
  await expect.poll(() => servers[0].stats().connections).toBe(0)
  expect(await answering(client)).toEqual([2])
})

test('an outage of DNS drops no server, and closing ends the look-ups', async () => {
  const { name } = await pods()
  records = [1, 2]
  const connection = await dial([name], { resolveIntervalMs: 10 })
  records = []
  await expect
    .poll(() => lookup.mock.settledResults.filter(({ type }) => type === 'rejected').length)
    .toBeGreaterThan(2)
  await expect.poll(() => answering(connection.client(worker))).toEqual([1, 2])
  await connection.close()
  lookup.mockClear()
  await new Promise((resolve) => setTimeout(resolve, 100))
  expect(lookup).not.toHaveBeenCalled()
})

test('a lost server has the name resolved again, long before the interval is over', async () => {
  const { servers, name } = await pods()
  records = [1]
  const client = (await dial([name], { resolveIntervalMs: 3_600_000, reconnect: eagerly })).client(worker)
  records = [2]
  await servers[0].close()
  expect(await client.name(undefined, { waitForReady: true })).toBe(2)
})

test('a name that does not resolve is named in the error, unless another address works', async () => {
  const { servers, name } = await pods()
  records = []
  expect(await failureOf(dial([name]))).toMatchObject({ code: 'UNAVAILABLE', message: expect.stringContaining(name) })
  expect(await (await dial([name, servers[2].address])).client(worker).name()).toBe(3)
})

test("TLS checks a server's certificate against the name, not the address that it resolved to", async () => {
  const certificate = makeCertificate('workers.invalid')
  const { name } = await pods({ tls: certificate })
  records = [2]
  const tls = { ca: certificate.cert }
  expect(await (await dial([name], { tls })).client(worker).name()).toBe(2)
  records = [1]
  expect((await failureOf(dial([name.replace('workers', 'others')], { tls }))).code).toBe('UNAUTHENTICATED')
})
