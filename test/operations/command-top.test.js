import { setTimeout as sleep } from 'node:timers/promises'
import { method, RpcError, service, stream, value } from 'rdma-rpc'
import { expect, onTestFinished, test, vi } from 'vitest'
import { collect, dial, failureOf, localPair, localServer, range } from '../support/index.js'
import { rdmaRpc } from './command.fixture.js'

const shop = service('shop', { slow: method(value(), value()), missing: method(value(), value()) })
const handlers = { slow: () => sleep(5), missing: () => Promise.reject(new RpcError('NOT_FOUND', 'No such item.')) }
const monitor = service('rdma-rpc.monitor', { watch: method(value(), stream(value())) })
const top = (address, ...args) => rdmaRpc(['top', address, '--interval', '100', ...args])

async function busyServer() {
  const { server, client } = await localPair(shop, handlers, { server: { monitor: true } })
  const calling = setInterval(() => Promise.allSettled([client.slow(), client.missing()]), 5)
  onTestFinished(() => clearInterval(calling))
  return server
}

test('top gives the rates, errors and latency of each method, with connections and memory', async () => {
  const { code, json: samples } = await top((await busyServer()).address, '--count', '5', '--json')
  expect([code, samples.length]).toEqual([0, 5])
  expect(samples[4]).toMatchObject({ pid: process.pid, connections: 2, memory: { rssBytes: expect.any(Number) } })
  const busiest = (name) =>
    samples
      .flatMap(({ methods, intervalMs }) => methods.map((each) => ({ ...each, intervalMs })))
      .filter((each) => each.name === name)
      .reduce((best, each) => (each.calls > best.calls ? each : best))
  const [slow, missing] = [busiest('shop/slow'), busiest('shop/missing')]
  expect(slow).toMatchObject({ errorsPerSecond: 0, callsPerSecond: (slow.calls * 1000) / slow.intervalMs })
  expect(slow.latencyUs.median).toBeGreaterThan(1000)
  expect(missing).toMatchObject({ errors: { NOT_FOUND: missing.calls }, errorsPerSecond: missing.callsPerSecond })
})

test('for people it prints a table', async () => {
  const { stdout } = await top((await busyServer()).address, '--count', '5')
  expect(stdout).toMatch(/connections 2.*\nMemory: resident [\d.]+ MiB/)
  expect(stdout).toMatch(/^shop\/missing +[\d.]+ +[\d.]+( +[\d.]+ [um]?s){3} +NOT_FOUND \d+$/m)
})

test('a server that has not opted in says how to', async () => {
  const result = await top((await localServer()).address)
  expect(result).toMatchObject({ code: 76, stderr: expect.stringContaining('monitor: true') })
})

test('watching passes through authentication and middleware', async () => {
  const onlyAdmins = (call, next) =>
    call.peer.auth === 'admin' ? next() : Promise.reject(new RpcError('PERMISSION_DENIED', 'No.'))
  const { address } = await localServer({ monitor: true, authenticate: ({ role }) => role, use: [onlyAdmins] })
  expect((await top(address, '--count', '1', '--credential', 'role=guest')).code).toBe(71)
  expect((await top(address, '--count', '1', '--credential', 'role=admin')).code).toBe(0)
})

test('calls are timed only while somebody watches, and refused ones are counted', async () => {
  const { server, connection, client } = await localPair(shop, handlers, { server: { monitor: true } })
  const clock = vi.spyOn(performance, 'now')
  onTestFinished(() => clock.mockRestore())
  const readings = async () => {
    clock.mockClear()
    await Promise.allSettled(range(100).map(() => client.missing()))
    return clock.mock.calls.length
  }
  const samples = connection.client(monitor).watch({ intervalMs: 100 })[Symbol.asyncIterator]()
  await samples.next()
  const watched = await readings()
  await failureOf(connection.client(service('other', shop.methods)).slow())
  const unknown = { name: '(unknown)', calls: 1, errors: { UNIMPLEMENTED: 1 } }
  await expect.poll(async () => (await samples.next()).value.methods).toContainEqual(unknown)
  await samples.return()
  await expect.poll(() => server.stats().activeCalls).toBe(0)
  expect(await readings()).toBeLessThan(watched - 100)
})

test('watchers are limited, and do not hold up a close', async () => {
  const server = await localServer({ monitor: true })
  const { watch } = (await dial(server.address)).client(monitor)
  expect((await failureOf(collect(watch({ intervalMs: 1 })))).code).toBe('INVALID_ARGUMENT')
  const ends = range(17).map(() => failureOf(collect(watch({ intervalMs: 3_600_000 }))))
  expect((await ends.pop()).code).toBe('RESOURCE_EXHAUSTED')
  await server.close({ graceMs: Infinity })
  expect((await Promise.all(ends)).map(({ code }) => code)).toEqual(Array(16).fill('UNAVAILABLE'))
})
