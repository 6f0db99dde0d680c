import { connect, createPool } from 'rdma-rpc'
import { describe, expect, onTestFinished, test } from 'vitest'
import { dial, endpointOptions, failureOf, localPair, range } from '../../support/index.js'
import { eagerly, localWorker, nextEvent } from './endpoints.fixture.js'
import { worker } from './worker.fixture.js'

const never = { minMs: 1e9, maxMs: 1e9 }

describe('a balancing client whose last server goes', () => {
  /** The first server has been down for so many attempts that the client's pause is long. */
  async function withFirstDown(options) {
    const [first, second] = [await localWorker('first'), await localWorker('second')]
    let failures = 0
    const logger = { debug: (_, text) => text.includes('attempt') && failures++, info() {}, warn() {}, error() {} }
    const reconnect = { minMs: 1, maxMs: 1e9 }
    const connection = await dial([first.address, second.address], { reconnect, logger, ...options })
    await expect.poll(() => connection.peers().length).toBe(2)
    await first.close()
    await expect.poll(() => failures).toBeGreaterThanOrEqual(10)
    return { first, second, connection, client: connection.client(worker) }
  }

  test.each([
    ['closes', (server) => server.close()],
    ['stops serving', (server) => server.setServing(false)],
  ])('fails no call if it %s after another has come back', async (_, leave) => {
    const { first, second, client } = await withFirstDown()
    await localWorker('back', {}, first.address)
    const leaving = leave(second)
    let name
    while (name !== 'back') name = await client.name()
    await leaving
  })

  test('fails its calls once it has found the others still down', async () => {
    const { second, connection, client } = await withFirstDown()
    await second.close()
    await expect.poll(() => connection.peers()).toEqual([])
    const failures = await Promise.all(range(3).map(() => failureOf(client.name())))
    expect(failures.map(({ code }) => code)).toEqual(Array(3).fill('UNAVAILABLE'))
  })
})

test('the pause grows while connections end right after their handshake', async () => {
  const server = await localWorker('rude')
  const openedAt = []
  server.on('connection', (peer) => {
    openedAt.push(performance.now())
    if (openedAt.length < 7) void peer.close({ graceMs: 0 })
  })
  await dial(server.address, { reconnect: { minMs: 20, maxMs: 5000 } })
  await expect.poll(() => openedAt.length).toBe(7)
  expect(openedAt[6] - openedAt[5]).toBeGreaterThan(20 * 8)
})

describe('a loop that tries again at once leaves the event loop its turns', () => {
  async function expectTurns(attempt, code = 'UNAVAILABLE') {
    let hasTurned = false
    setImmediate(() => (hasTurned = true))
    for (let tries = 0; tries < 5; tries++) expect((await failureOf(attempt())).code).toBe(code)
    expect(hasTurned).toBe(true)
  }

  async function disconnected(options) {
    const server = await localWorker('gone')
    const connection = await dial(server.address, { reconnect: never, ...options })
    const [peer] = connection.peers()
    await Promise.all([nextEvent(connection, 'disconnect'), server.close()])
    return { server, connection, peer }
  }

  test('without a connection', async () => {
    const { server, connection, peer } = await disconnected()
    await expectTurns(() => connection.client(worker).name())
    await expectTurns(() => peer.client(worker).name())
    await expectTurns(() => connect(server.address, endpointOptions({}, [])))

    const pool = await createPool({ bytes: 64 })
    onTestFinished(() => pool.close())
    const block = await pool.alloc(64)
    await expectTurns(() => connection.grant(block, 'r'))
    block.release()
  })

  test('when waiting for one is futile', async () => {
    const { connection } = await disconnected({ reconnect: false })
    await expectTurns(() => connection.client(worker).name(undefined, { waitForReady: true }))
  })

  test('past maxQueuedBytes', async () => {
    const handlers = { name: () => 'served', look() {}, charge() {} }
    const { client } = await localPair(worker, handlers, { connect: { maxQueuedBytes: 1, reconnect: eagerly } })
    const large = client.look(new Uint8Array(2 ** 23))
    expect((await failureOf(client.name())).code).toBe('RESOURCE_EXHAUSTED')
    let name
    for (let tries = 0; name === undefined && tries < 200_000; tries++) name = await client.name().catch(() => {})
    expect(name).toBe('served')
    await large
  })
})
