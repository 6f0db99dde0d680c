import { createPool, RpcError } from 'rdma-rpc'
import { describe, expect, onTestFinished, test } from 'vitest'
import { dial, failureOf, localPair, localServer } from '../../support/index.js'
import { eagerly, localWorker, nextEvent, workerProcess } from './endpoints.fixture.js'
import { worker, workerHandlers } from './worker.fixture.js'

async function loseServer(options) {
  const server = await localWorker('old')
  const connection = await dial(server.address, { reconnect: eagerly, ...options })
  const lost = nextEvent(connection, 'disconnect')
  await server.close()
  await lost
  return { address: server.address, connection, client: connection.client(worker) }
}

describe('while the server is away', () => {
  test('calls fail at once, or wait if they ask to, until their deadline or its return', async () => {
    const { address, connection, client } = await loseServer()
    const waiting = client.name(undefined, { waitForReady: true })
    expect(await failureOf(client.name())).toMatchObject({
      code: 'UNAVAILABLE',
      message: expect.stringContaining(address),
    })
    const late = client.charge({ id: 'late' }, { waitForReady: true, timeoutMs: 30 })
    expect((await failureOf(late)).code).toBe('DEADLINE_EXCEEDED')

    const back = nextEvent(connection, 'connect')
    const server = await localWorker('new', {}, address)
    expect(await waiting).toBe('new')
    expect(connection.peers()).toEqual([await back])
    expect([await client.name(), server.started]).toEqual(['new', []])
  })

  test('closing ends the calls that wait', async () => {
    const { connection, client } = await loseServer()
    const waiting = failureOf(client.name(undefined, { waitForReady: true }))
    await connection.close()
    expect((await waiting).message).toContain('closed')
  })

  test('without reconnect, waiting is futile and fails at once', async () => {
    const { client } = await loseServer({ reconnect: false })
    expect((await failureOf(client.name(undefined, { waitForReady: true }))).code).toBe('UNAVAILABLE')
  })
})

test('credentials are asked for at each attempt, and the pauses between attempts grow', async () => {
  const attempts = []
  const authenticate = ({ token }) => {
    attempts.push({ token, at: performance.now() })
    if (attempts.length > 1 && attempts.length < 6) throw new Error('not yet')
    return true
  }
  const server = await localWorker('picky', { authenticate })
  const first = nextEvent(server, 'connection')
  let asked = 0
  const credentials = async () => ({ token: String(asked++) })
  const connection = await dial(server.address, { credentials, reconnect: { minMs: 40, maxMs: 5000 } })
  const back = nextEvent(connection, 'connect')
  await (await first).close({ graceMs: 0 })
  await back
  expect(attempts.map(({ token }) => token)).toEqual(['0', '1', '2', '3', '4', '5'])
  expect(attempts[5].at - attempts[4].at).toBeGreaterThan(40 * 3)
})

test('a server that is down is no warning, and one that refuses is one for each outage', async () => {
  let refusals = 0
  const { address, connection } = await loseServer()
  const authenticate = () => {
    if (++refusals % 3 !== 0) throw new RpcError('FAILED_PRECONDITION', 'Upgrade first.')
    return true
  }
  await localWorker('picky', { authenticate }, address)
  await connection.client(worker).name(undefined, { waitForReady: true })
  await connection.peers()[0].close()
  await connection.client(worker).name(undefined, { waitForReady: true })
  expect(connection.logs).toMatchObject(
    Array(2).fill({ level: 'warn', error: expect.stringContaining('Upgrade first.') }),
  )
})

test('a reconnect brings fresh regions, and the old ones fail without harming it', async () => {
  const pool = await createPool({ bytes: 1 << 16 })
  onTestFinished(() => pool.close())
  const [before, after, into] = [await pool.alloc(8), await pool.alloc(8), await pool.alloc(8)]
  after.view(Uint8Array).fill(2)
  const old = await localServer({ expose: { table: { span: before, access: 'r' } } })
  const connection = await dial(old.address, { reconnect: eagerly })
  const stale = connection.region('table', 'r')
  const back = nextEvent(connection, 'connect')
  await old.close()
  await localServer({ expose: { table: { span: after, access: 'r' } } }, old.address)
  await back

  expect(await failureOf(connection.read(stale, into))).toBeInstanceOf(RpcError)
  await connection.read(connection.region('table', 'r'), into)
  expect([...into.view(Uint8Array)]).toEqual(Array(8).fill(2))
})

describe('retries', () => {
  test('after a kill, an idempotent call is repeated and any other is not', async () => {
    const [doomed, heir] = [await workerProcess(), await localWorker('heir')]
    const connection = await dial(doomed.address, { retries: 20, reconnect: eagerly })
    const client = connection.client(worker)
    heir.on('connection', () => heir.started.push('connected'))
    const charge = failureOf(client.charge({ id: 'charge', ms: 1e6 }))
    const abort = new AbortController()
    const look = failureOf(client.look({ id: 'look', ms: 1e6 }, { signal: abort.signal }))
    await expect.poll(doomed.started).toEqual(['charge', 'look'])

    await doomed.process.kill()
    expect((await charge).code).toBe('UNAVAILABLE')
    await heir.listen(doomed.address)
    await expect.poll(() => heir.started).toEqual(['connected', 'look'])
    abort.abort()
    expect((await look).code).toBe('CANCELLED')
  })

  test.each([
    ['look', 'UNAVAILABLE', 2, 3],
    ['look', 'UNAVAILABLE', undefined, 1],
    ['look', 'ABORTED', 2, 1],
    ['charge', 'UNAVAILABLE', 2, 1],
    ['charge', 'RESOURCE_EXHAUSTED', 2, 1],
  ])('%s, failing with %s and with retries at %s, runs %i times', async (name, code, retries, expected) => {
    let runs = 0
    const fail = () => {
      runs++
      throw new RpcError(code, 'no')
    }
    const { client } = await localPair(worker, { name() {}, look: fail, charge: fail }, { connect: { retries } })
    expect([(await failureOf(client[name]())).code, runs]).toEqual([code, expected])
  })

  test('a call that the server turned away is repeated, though it is not idempotent', async () => {
    const started = []
    const handlers = workerHandlers('busy', (id) => started.push(id))
    const { client } = await localPair(worker, handlers, {
      server: { maxCallsPerConnection: 1 },
      connect: { retries: 20 },
    })
    await Promise.all([client.charge({ id: 1, ms: 100 }), client.charge({ id: 2 })])
    expect(started).toEqual([1, 2])
  })
})
