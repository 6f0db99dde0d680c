import { AsyncLocalStorage } from 'node:async_hooks'
import { method, RpcError, service, stream, value } from 'rdma-rpc'
import { describe, expect, test } from 'vitest'
import { collect, deferred, dial, failureOf, localServer, range } from '../../support/index.js'
import { eagerly, localWorker, workerProcess } from './endpoints.fixture.js'
import { worker } from './worker.fixture.js'

const forever = 1e6
const addressesOf = (servers) => servers.map(({ address }) => address)
const ejectedOf = (connection) => addressesOf(connection.peers().filter(({ ejected }) => ejected))
const codeOf = (call) => call.catch(({ code }) => code)

async function connectTo(servers, options) {
  const connection = await dial(addressesOf(servers), { reconnect: eagerly, ...options })
  await expect.poll(() => connection.peers().length).toBe(servers.length)
  return { servers, connection, client: connection.client(worker) }
}

const workers = async (names, options) => connectTo(await Promise.all(names.map((name) => localWorker(name))), options)

describe('maxCallsPerServer', () => {
  const one = { maxCallsPerServer: 1 }

  test('lets no short job wait behind a long one, and keeps their order', async () => {
    const { servers, connection, client } = await workers(['a', 'b'], one)
    failureOf(client.charge({ id: 'long', ms: forever }))
    const short = range(20).map((id) => client.charge({ id }))
    expect(connection.stats().queuedCalls).toBe(19)
    await Promise.all([...short, short[0].then(() => client.charge({ id: 20 }))])
    expect(servers.map(({ started }) => started).sort((a, b) => a.length - b.length)).toEqual([['long'], range(21)])
  })

  test('ends a waiting call by its deadline or signal, and sends the others as they were given', async () => {
    const { servers, client } = await workers(['a'], one)
    const [first, second] = [new AbortController(), new AbortController()]
    failureOf(client.charge({ id: 0, ms: forever }, { signal: first.signal }))
    const input = { id: 3 }
    const calls = [
      client.charge({ id: 1 }, { timeoutMs: 20 }),
      client.charge({ id: 2 }, { signal: second.signal }),
      client.charge(input),
    ]
    const codes = calls.map(codeOf)
    input.id = 'changed'
    second.abort()
    await codes[0]
    first.abort()
    expect([await Promise.all(codes), servers[0].started]).toEqual([
      ['DEADLINE_EXCEEDED', 'CANCELLED', 'a'],
      [0, 3],
    ])
  })

  test('bounds its queue', async () => {
    const { client } = await workers(['a'], { ...one, maxQueuedBytes: 8192 })
    const calls = range(4).map((id) => client.charge({ id }).catch(({ message }) => message))
    expect(await Promise.all(calls)).toEqual(['a', 'a', 'a', expect.stringContaining('maxQueuedBytes')])
  })

  test.each([undefined, 3])('holds for one address with %s connections', async (connections) => {
    const connection = await dial((await localWorker('a')).address, { ...one, connections })
    const calls = range(3).map((id) => connection.client(worker).charge({ id }))
    expect([connection.stats().queuedCalls, await Promise.all(calls)]).toEqual([2, ['a', 'a', 'a']])
  })

  test('fails only the running call when the last server goes, and serves the others on its return', async () => {
    const { servers, client } = await workers(['a'], one)
    const codes = [forever, 0, 0].map((ms) => codeOf(client.charge({ ms })))
    await servers[0].close({ graceMs: 0 })
    await codes[0]
    await localWorker('b', {}, servers[0].address)
    expect(await Promise.all(codes)).toEqual(['UNAVAILABLE', 'b', 'b'])
  })

  test.each([{ reconnect: false }, { timeoutMs: 1000 }])(
    'fails its queue if no server returns, with %o',
    async (more) => {
      const { servers, client } = await workers(['a'], { ...one, ...more })
      const codes = [forever, 0].map((ms) => codeOf(client.charge({ ms })))
      await servers[0].close({ graceMs: 0 })
      expect(await Promise.all(codes)).toEqual(['UNAVAILABLE', 'UNAVAILABLE'])
    },
  )

  test.each([
    [forever, 5, ['a', 'a', 'a']],
    [20, forever, ['CANCELLED', 'UNAVAILABLE', 'UNAVAILABLE']],
  ])('gives the waiting calls the %d ms of a close', async (graceMs, ms, outcomes) => {
    const { connection, client } = await workers(['a'], one)
    const codes = range(3).map(() => codeOf(client.charge({ ms })))
    const closing = connection.close({ graceMs })
    expect([await codeOf(client.name()), await Promise.all(codes)]).toEqual(['UNAVAILABLE', outcomes])
    await closing
  })

  test("counts streams, keeps a waiting source's context, and lets other services pass one that cannot go", async () => {
    const echo = service('echo', { all: method(stream(value()), stream(value())) })
    const { servers, connection, client } = await workers(['a', 'b'], one)
    servers[0].add(echo, { all: (items) => items })
    servers[1].setServing(false, echo)
    await Promise.all(connection.peers().map((peer) => peer.client(worker).name()))
    const [user, gate] = [new AsyncLocalStorage(), deferred()]
    async function* source() {
      yield user.getStore()
      await gate.promise
    }
    const streams = ['x', 'y'].map((name) => user.run(name, () => collect(connection.client(echo).all(source()))))
    expect([await client.name(), connection.stats().queuedCalls]).toEqual(['b', 1])
    gate.resolve()
    expect(await Promise.all(streams)).toEqual([['x'], ['y']])
  })
})

describe('outlier detection', () => {
  const job = service('job', { run: method(value(), value(), { errors: { busy: value() } }) })

  /** A server for each handler, and the outcomes of twelve calls in a row. */
  async function tryAll(handlers, options) {
    const servers = await Promise.all(handlers.map(async (run) => (await localServer()).add(job, { run })))
    const { connection } = await connectTo(servers, options)
    const outcomes = []
    for (const _ of range(12)) outcomes.push(await codeOf(connection.client(job).run()))
    return { servers, connection, outcomes }
  }

  const failing = (code) => () => Promise.reject(new RpcError(code, 'No.'))

  test('keeps calls from a frozen server, until it thaws', async () => {
    const servers = [await workerProcess({ name: 'a' }), await localWorker('b')]
    const { connection, client } = await connectTo(servers)
    servers[0].process.signal('SIGSTOP')
    const call = () => codeOf(client.name(undefined, { timeoutMs: 250 }))
    const outcomes = []
    for (const _ of range(20)) outcomes.push(await call())
    expect(outcomes.filter((outcome) => outcome !== 'b').length).toBeLessThanOrEqual(6)
    expect(ejectedOf(connection)).toEqual([servers[0].address])
    expect(connection.logs).toMatchObject([{ message: expect.stringContaining('Ejecting') }])
    servers[0].process.signal('SIGCONT')
    await expect.poll(call).toBe('a')
    expect(connection.stats()).toMatchObject({ ejectedServers: 0, ejections: 1 })
  })

  test('ejects a server that is UNAVAILABLE, and takes it back when it is the last', async () => {
    const { servers, connection, outcomes } = await tryAll([failing('UNAVAILABLE'), () => 'fine'])
    expect(outcomes.filter((outcome) => outcome !== 'fine')).toHaveLength(3)
    servers[1].setServing(false)
    await connection.peers()[1].client(job).run()
    expect(ejectedOf(connection)).toEqual([])
  })

  test('ejects a server again at its first failure after the pause', async () => {
    const { connection } = await tryAll([failing('UNAVAILABLE'), () => 'fine'])
    await expect.poll(() => ejectedOf(connection)).toEqual([])
    for (const _ of range(2)) await codeOf(connection.client(job).run())
    expect(connection.stats()).toMatchObject({ ejectedServers: 1, ejections: 2 })
  })

  test.each([
    ["a handler's own errors", [failing('INTERNAL'), failing('DEADLINE_EXCEEDED'), () => 'fine']],
    ['declared errors', [(_, call) => Promise.reject(call.error('busy', undefined, 'UNAVAILABLE')), () => 'fine']],
    ['failures of all servers', [failing('UNAVAILABLE'), failing('UNAVAILABLE')]],
    ['anything once it is off', [failing('UNAVAILABLE'), () => 'fine'], { outlierDetection: false }],
  ])('ejects nobody for %s', async (_, handlers, options) => {
    expect((await tryAll(handlers, options)).connection.stats().ejections).toBe(0)
  })

  test('counts a lost connection once', async () => {
    const { servers, connection, client } = await workers(['a', 'b'])
    const codes = range(10).map(() => codeOf(client.charge({ ms: forever })))
    await connection.peers()[1].client(worker).name()
    await servers[0].close({ graceMs: 0 })
    await Promise.race(codes)
    expect(connection.stats().ejections).toBe(0)
  })
})

test.each([
  [2, 0, 1],
  [0, 2, 3],
])("with the connection's retries at %d and a call's at %d, it runs %d times", async (ofConnection, retries, runs) => {
  const inputs = []
  const flaky = service('flaky', { run: method(value(), value(), { idempotent: true }) })
  const run = (input) => Promise.reject(new RpcError('UNAVAILABLE', `Failure ${inputs.push(input)}.`))
  const server = (await localServer()).add(flaky, { run })
  const client = (await dial(server.address, { retries: ofConnection })).client(flaky)
  expect([await codeOf(client.run('x', { retries })), inputs]).toEqual(['UNAVAILABLE', Array(runs).fill('x')])
  expect(await codeOf(client.run('x', { retries: -1 }))).toBe('INVALID_ARGUMENT')
})
