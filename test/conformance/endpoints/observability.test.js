import { subscribe, unsubscribe } from 'node:diagnostics_channel'
import { bytes, method, RpcError, service, value } from 'rdma-rpc'
import { expect, onTestFinished, test } from 'vitest'
import { deferred, dial, failureOf, link, localPair, localServer, range } from '../../support/index.js'
import { eagerly, nextEvent } from './endpoints.fixture.js'

const meter = service('meter', {
  put: method(bytes(), value()),
  hold: method(value(), value()),
  fail: method(value(), value()),
})

async function metered(options) {
  const release = deferred()
  const handlers = { put() {}, hold: () => release.promise, fail: () => Promise.reject(new RpcError('ABORTED', 'no')) }
  return { ...(await localPair(meter, handlers, options)), release: release.resolve }
}

function listenTo(...names) {
  const events = []
  for (const name of names) {
    const listener = (message) => events.push({ name, ...message })
    subscribe(`rdma-rpc:${name}`, listener)
    onTestFinished(() => unsubscribe(`rdma-rpc:${name}`, listener))
  }
  return events
}

test('both ends count calls, bytes and pinned memory', async () => {
  const { server, connection, client, release } = await metered()
  const held = client.hold()
  await client.put(new Uint8Array(100_000))
  await failureOf(client.fail())
  for (const end of [server, connection]) {
    expect(end.stats()).toMatchObject({ connections: 1, activeCalls: 1, calls: 3, failedCalls: 1 })
    expect(end.stats().pinnedBytes > 0).toBe(link === 'rdma')
    expect(end.stats().sends).toBeGreaterThanOrEqual(2)
  }
  for (const count of [connection.stats().bytesSent, server.stats().bytesReceived]) {
    expect(Math.floor(count / 10_000)).toBe(10)
  }
  release()
  await held
  expect([server.stats().activeCalls, connection.stats().activeCalls]).toEqual([0, 0])
})

test('totals survive a reconnect and the close, and gauges return to zero', async () => {
  const { server, connection, client } = await metered({ connect: { reconnect: eagerly } })
  await client.put(new Uint8Array(10_000))
  const back = nextEvent(connection, 'connect')
  await connection.peers()[0].close()
  await back
  await client.put(new Uint8Array(10_000))
  await connection.close()
  await server.close()
  for (const [end, counter] of [
    [connection, 'bytesSent'],
    [server, 'bytesReceived'],
  ]) {
    expect(end.stats()).toMatchObject({ connections: 0, activeCalls: 0, calls: 2, failedCalls: 0, pinnedBytes: 0 })
    expect(Math.floor(end.stats()[counter] / 10_000)).toBe(2)
  }
})

test('diagnostics channels report each call on both ends, from the moment of subscribing', async () => {
  const { client } = await metered()
  await client.put(new Uint8Array(1))
  const events = listenTo('call:start', 'call:end')
  await failureOf(client.fail())
  expect(events.map(({ name, call, error }) => [name, call.side, call.method, error?.code])).toEqual([
    ['call:start', 'caller', 'meter/fail', undefined],
    ['call:start', 'handler', 'meter/fail', undefined],
    ['call:end', 'handler', 'meter/fail', 'ABORTED'],
    ['call:end', 'caller', 'meter/fail', 'ABORTED'],
  ])
  expect(events[3].call).toBe(events[0].call)
  expect(events[3].durationMs).toBeGreaterThan(events[2].durationMs)
})

test('diagnostics channels report each connection on both ends', async () => {
  const events = listenTo('connection:open', 'connection:close')
  const { server, connection } = await metered()
  const [peer] = connection.peers()
  await connection.close()
  await server.close()
  expect(events.map(({ name }) => name)).toEqual(range(4).map((index) => `connection:${index < 2 ? 'open' : 'close'}`))
  expect(events.filter((event) => event.peer === peer)).toHaveLength(2)
})

test('off() removes a listener from one event, and leaves the others', async () => {
  const heard = []
  const [removed, kept] = ['removed', 'kept'].map((name) => () => heard.push(name))
  const server = await localServer()
  server.on('connection', removed).on('connection', removed).on('connection', kept).on('disconnect', removed)
  expect(server.off('connection', removed)).toBe(server)
  const connection = await dial(server.address)
  await expect.poll(() => heard).toEqual(['kept'])
  await connection.on('disconnect', kept).off('disconnect', kept).close()
  await expect.poll(() => heard).toEqual(['kept', 'removed'])
  expect(() => server.off('disconnect')).toThrow('must be a function')
})
