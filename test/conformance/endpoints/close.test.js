import { method, oneway, service, stream, value } from 'rdma-rpc'
import { expect, test } from 'vitest'
import { collect, deferred, dial, failureOf, localPair, range, scaled } from '../../support/index.js'
import { eagerly, localWorker, nextEvent } from './endpoints.fixture.js'
import { worker } from './worker.fixture.js'

const jobs = service('jobs', {
  run: method(value(), value()),
  follow: method(value(), stream(value())),
  note: oneway(value()),
})
const longMs = 1_000_000

async function busyPair(options) {
  const [started, release] = [deferred(), deferred()]
  const notes = []
  const handlers = {
    run(_, call) {
      started.resolve(call)
      return release.promise
    },
    async *follow() {
      yield 'before'
      yield await release.promise
    },
    note: (note) => void notes.push(note),
  }
  const pair = await localPair(jobs, handlers, options)
  return { ...pair, started: started.promise, release: release.resolve, notes }
}

test.each(['server', 'connection'])(
  'closing the %s lets running calls and streams finish, and starts no new one',
  async (end) => {
    const pair = await busyPair()
    const running = Promise.all([collect(pair.client.follow()), pair.client.run()])
    await pair.started
    let isClosed = false
    const closing = pair[end].close({ graceMs: longMs }).then(() => (isClosed = true))
    await expect.poll(() => pair.connection.peers()).toEqual([])
    expect((await failureOf(pair.client.run())).message).toMatch(/clos/)
    expect(isClosed).toBe(false)

    pair.release('done')
    expect(await running).toEqual([['before', 'done'], 'done'])
    await closing
    await expect.poll(() => pair.server.stats()).toMatchObject({ connections: 0, activeCalls: 0, failedCalls: 0 })
  },
)

test.each([
  ['server', 'UNAVAILABLE'],
  ['connection', 'CANCELLED'],
])('when the grace of the %s runs out, handlers are aborted and callers get %s', async (end, code) => {
  const pair = await busyPair()
  const running = failureOf(pair.client.run())
  const { signal } = await pair.started
  await pair[end].close({ graceMs: 30 })
  expect((await running).code).toBe(code)
  await expect.poll(() => signal.aborted).toBe(true)
})

test('a second close with less grace cuts the first short', async () => {
  const { server, client, started } = await busyPair()
  const running = failureOf(client.run())
  await started
  await Promise.all([server.close({ graceMs: longMs }), server.close({ graceMs: 0 })])
  expect((await running).code).toBe('UNAVAILABLE')
})

test('calls that cross the announcement are served', async () => {
  const server = await localWorker('leaving')
  const client = (await dial(server.address)).client(worker)
  const closing = server.close({ graceMs: longMs })
  expect(await Promise.all(range(10).map(() => client.name()))).toEqual(Array(10).fill('leaving'))
  await closing
})

test('one-way messages that were sent before a close arrive', async () => {
  const { connection, client, notes } = await busyPair()
  const sent = range(scaled(2000))
  for (const note of sent) void client.note(note)
  await connection.close({ graceMs: longMs })
  await expect.poll(() => notes).toEqual(sent)
})

test('a successor can take the address, and its clients, while the old server still finishes', async () => {
  const { server, connection, client, started, release } = await busyPair({ connect: { reconnect: eagerly } })
  const running = client.run()
  await started
  const moved = nextEvent(connection, 'connect')
  const closing = server.close({ graceMs: longMs })
  await expect.poll(() => localWorker('successor', {}, server.address).then(Boolean)).toBe(true)
  await moved
  expect(await connection.client(worker).name()).toBe('successor')
  release('old')
  expect(await running).toBe('old')
  await closing
})

test('closing one peer leaves the others, and each is reported once', async () => {
  const server = await localWorker('host')
  const events = []
  for (const event of ['connection', 'disconnect']) server.on(event, (peer) => events.push([event, peer]))
  await dial(server.address, { reconnect: false })
  const staying = await dial(server.address, { reconnect: false })
  await expect.poll(() => events.length).toBe(2)
  const [[, first], [, second]] = events
  await Promise.all([first.close(), first.close()])
  expect(await staying.client(worker).name()).toBe('host')
  await server[Symbol.asyncDispose]()
  expect(events.slice(2).map(([event, peer]) => [event, [first, second].indexOf(peer)])).toEqual([
    ['disconnect', 0],
    ['disconnect', 1],
  ])
})

test('a bad graceMs is refused, and closes nothing', async () => {
  const server = await localWorker('open')
  const connection = await dial(server.address)
  for (const end of [server, connection])
    expect((await failureOf(end.close({ graceMs: -1 }))).code).toBe('INVALID_ARGUMENT')
  expect(await connection.client(worker).name()).toBe('open')
})
