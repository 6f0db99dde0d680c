import { createEventChannel } from 'rdma-rpc/verbs'
import { expect, onTestFinished, test } from 'vitest'
import { collect, failureOf, pattern } from '../support/observe.js'
import { closedAfterTest, connected, thrownBy, verbsError } from './checks.fixture.js'
import { closeEnd, equip, host, listen, nextEvent, resolve } from './connections.fixture.js'

/** A client that has asked to connect, and the event that this raised at the listener. */
async function requested(parameters) {
  const listener = listen()
  closedAfterTest(listener.channel)
  const client = equip(await resolve(listener.address))
  onTestFinished(() => closeEnd(client))
  client.id.connect(parameters)
  return { listener, client, request: await nextEvent(listener.channel, 'CONNECT_REQUEST') }
}

test('a new id has no device, route or queue pair', () => {
  const channel = closedAfterTest(createEventChannel())
  const id = channel.createId()
  expect(id.channel).toBe(channel)
  expect([id.verbs, id.portNumber, id.queuePair, id.portSpace]).toEqual([undefined, undefined, undefined, 'tcp'])
  expect(id.route).toEqual({})
})

test('connects, carrying the most private data in each direction', async () => {
  const { listener, client, request } = await requested({ privateData: pattern(56, 1) })
  const server = equip(request.id)
  closedAfterTest(server.context)
  server.id.accept({ privateData: pattern(196, 2) })

  const established = await nextEvent(client.channel, 'ESTABLISHED')

  expect(request.privateData).toEqual(pattern(56, 1))
  expect(established.privateData).toEqual(pattern(196, 2))
  expect(established.id).toBe(client.id)
  expect((await nextEvent(listener.channel, 'ESTABLISHED')).id).toBe(server.id)
  expect(client.id.route.destination).toEqual(listener.address)
  expect(server.id.route).toEqual({ source: listener.address, destination: client.id.route.source })
  expect(server.id.verbs).toBe(listener.id.verbs)
  expect(server.id.queuePair).toBe(server.queuePair)
  expect(server.id.portNumber).toBeGreaterThan(0)
  expect(server.queuePair.number).not.toBe(client.queuePair.number)
})

test('a rejection reaches the client with its private data', async () => {
  const { client, request } = await requested()
  request.id.reject(pattern(148))
  expect((await nextEvent(client.channel, 'REJECTED')).privateData).toEqual(pattern(148))
  expect(thrownBy(() => request.id.accept())).toEqual(verbsError('EINVAL', 'rdma_accept', 'no request to answer'))
})

test('closing a request rejects it', async () => {
  const { client, request } = await requested()
  request.id.close()
  expect((await client.channel.next()).type).toBe('REJECTED')
})

test('a disconnect reaches both ends, and flushes the receives', async () => {
  const { client, server } = await connected()
  client.queuePair.postReceive({ id: 1, region: (await client.memory(8)).region })

  client.id.disconnect()
  await nextEvent(server.channel, 'DISCONNECTED')
  server.id.disconnect()

  expect((await client.channel.next()).type).toBe('DISCONNECTED')
  expect(await client.completions.next()).toMatchObject({ id: 1, status: 'WR_FLUSH_ERR' })
})

test('iterating survives a break, and ends when the channel closes', async () => {
  const { address, channel: listening } = listen()
  closedAfterTest(listening)
  const channel = createEventChannel()
  channel.createId().resolveAddress(address, { source: host })
  for await (const { id } of channel) {
    id.resolveRoute()
    break
  }
  await nextEvent(channel, 'ROUTE_RESOLVED')
  const [rest, next] = [collect(channel), failureOf(channel.next())]

  channel.close()

  expect(await rest).toEqual([])
  expect(await next).toEqual(verbsError('EBADF', 'rdma_get_cm_event', 'EventChannel is closed'))
})

test('a step out of turn or with a bad argument says so', async () => {
  const { listener, client, request } = await requested()
  const id = listener.channel.createId()
  const { domain: protectionDomain, completions } = client
  const queues = { protectionDomain, sendCompletions: completions, receiveCompletions: completions }
  const shape = { ...queues, sendDepth: 1, receiveDepth: 1 }
  const create = (options) => () => request.id.createQueuePair({ ...shape, ...options })
  const refusals = [
    ['EINVAL', 'rdma_bind_addr', 'must be an IP address', () => id.bind({ host: 'localhost', port: 0 })],
    ['EINVAL', 'rdma_bind_addr', 'port must be', () => id.bind({ host, port: 65_536 })],
    ['EINVAL', 'rdma_bind_addr', 'must be an object', () => id.bind(host)],
    ['EINVAL', 'rdma_listen', 'backlog must be', () => id.listen(-1)],
    ['EINVAL', 'rdma_resolve_addr', 'source must be', () => id.resolveAddress(listener.address, { source: 1 })],
    ['EINVAL', 'rdma_resolve_route', 'after ADDR_RESOLVED', () => id.resolveRoute()],
    ['EINVAL', 'rdma_create_qp', 'not bound to a device', () => id.createQueuePair(shape)],
    ['EINVAL', 'rdma_connect', 'not bound to a device', () => id.connect()],
    ['EINVAL', 'rdma_reject', 'no request to answer', () => id.reject()],
    ['EINVAL', 'rdma_disconnect', 'not connected', () => id.disconnect()],
    ['EINVAL', 'rdma_connect', 'Call it once', () => client.id.connect()],
    ['EINVAL', 'rdma_connect', 'carries at most 56', () => client.id.connect({ privateData: pattern(57) })],
    ['EINVAL', 'rdma_connect', 'must be a Uint8Array', () => client.id.connect({ privateData: 'hello' })],
    ['EINVAL', 'rdma_connect', 'retryCount must be', () => client.id.connect({ retryCount: 8 })],
    ['EINVAL', 'rdma_connect', '"retries" is no option', () => client.id.connect({ retries: 1 })],
    ['EINVAL', 'rdma_resolve_addr', '"from" is no option', () => id.resolveAddress(listener.address, { from: host })],
    ['EINVAL', 'rdma_resolve_route', '"timeout" is no option', () => id.resolveRoute({ timeout: 1 })],
    ['EINVAL', 'rdma_create_qp', '"type" is no option', create({ type: 'UD' })],
    ['EINVAL', 'rdma_accept', 'createQueuePair', () => request.id.accept()],
    ['EINVAL', 'rdma_create_qp', 'must be a ProtectionDomain', create({ protectionDomain: completions })],
    ['EINVAL', 'rdma_create_qp', 'must be a CompletionQueue', create({ receiveCompletions: undefined })],
    ['EINVAL', 'rdma_create_qp', 'sendDepth must be', create({ sendDepth: 2 ** 30 })],
    ['EINVAL', 'rdma_create_qp', 'A listener has none', () => listener.id.createQueuePair(shape)],
    ['EEXIST', 'rdma_create_qp', 'has a queue pair already', () => client.id.createQueuePair(shape)],
  ]
  for (const [code, verb, message, step] of refusals) expect(thrownBy(step)).toEqual(verbsError(code, verb, message))
  expect(thrownBy(() => id.bind(listener.address))).toMatchObject({
    syscall: 'rdma_bind_addr',
    message: expect.stringMatching(/port is (in use|taken)/),
  })
})
