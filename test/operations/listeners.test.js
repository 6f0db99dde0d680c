import { expect, onTestFinished, test, vi } from 'vitest'
import { localWorker } from '../conformance/endpoints/endpoints.fixture.js'
import { worker } from '../conformance/endpoints/worker.fixture.js'
import { deferred, dial } from '../support/index.js'

test('a listener or a logger that throws costs no connection', async () => {
  const stderr = vi.spyOn(process.stderr, 'write').mockReturnValue(true)
  onTestFinished(() => stderr.mockRestore())
  const logged = []
  const log = (fields) => {
    logged.push(fields.err?.message)
    throw new Error('the disk is full')
  }
  const server = await localWorker('sturdy', { logger: { debug() {}, info() {}, warn: log, error: log } })
  server.on('connection', () => Promise.reject(new Error('later')))
  server.on('connection', () => {
    throw new Error('at once')
  })
  expect(await (await dial(server.address)).client(worker).name()).toBe('sturdy')
  expect(logged.sort()).toEqual(['at once', 'later'])
  expect(String(stderr.mock.calls)).toContain('the disk is full')
})

test('a server that joins in the turn in which connect resolves is announced', async () => {
  const [early, late] = [await localWorker('early'), await localWorker('late')]
  const [reached, gate] = [deferred(), deferred()]
  // A client's expose is the last step of its handshake.
  const expose = async ({ address }) => {
    if (address === early.address) await reached.promise
    else await Promise.all([reached.resolve(), gate.promise])
    return {}
  }
  const connection = await dial([early.address, late.address], { expose })
  const addresses = connection.peers().map(({ address }) => address)
  connection.on('connect', ({ address }) => addresses.push(address))
  gate.resolve()
  await expect.poll(() => addresses).toEqual([early.address, late.address])
})
