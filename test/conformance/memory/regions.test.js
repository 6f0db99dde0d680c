import { bytes, connect, isRegion, method, service, stream, value } from 'rdma-rpc'
import { expect, test } from 'vitest'
import { z } from 'zod'
import { collect, deferred, dial, endpointOptions, localServer, pattern } from '../../support/index.js'
import {
  bytesOf,
  connectEnds,
  failure,
  inEachGrantMode,
  inEachPairing,
  KiB,
  lendBlock,
  openPool,
  testInNode,
} from './pair.fixture.js'

inEachGrantMode((options) => {
  test('exposed regions are in hand when connect resolves, in both directions', async () => {
    const { alloc } = await openPool()
    const [table, inbox, mine, local] = await Promise.all([pattern(100), 100, pattern(100, 1), 100].map(alloc))
    const { connection, owner } = await connectEnds(options, {
      server: { expose: { table: { span: table, access: 'r' }, inbox: { span: inbox, access: 'w' } } },
      connect: { expose: { mine: { span: mine, access: 'rw' } } },
    })
    const region = await connection.region('table', 'r')
    expect(region).toMatchObject({ access: 'r', byteLength: 100, addr: expect.any(BigInt), rkey: expect.any(Number) })
    await connection.read(region, local)
    await connection.write(await connection.region('inbox', 'w'), local)
    expect(bytesOf(inbox)).toEqual(pattern(100))
    await owner.peer.read(await owner.peer.region('mine', 'r'), local)
    expect(bytesOf(local)).toEqual(pattern(100, 1))
  })

  testInNode('a function exposes to each peer what its credentials allow', async () => {
    const { alloc } = await openPool()
    const blocks = { a: await alloc(pattern(64, 1)), b: await alloc(pattern(64, 2)) }
    const local = await alloc(64)
    const server = await localServer({
      ...options,
      authenticate: ({ user }) => user,
      expose: async ({ auth }) => ({ [auth]: { span: blocks[auth], access: 'r' } }),
    })
    for (const [user, stranger] of ['ab', 'ba']) {
      const connection = await dial(server.address, { ...options, credentials: { user } })
      await connection.read(connection.region(user, 'r'), local)
      expect(bytesOf(local)).toEqual(bytesOf(blocks[user]))
      expect(() => connection.region(stranger, 'r')).toThrow(failure('NOT_FOUND'))
    }
  })

  testInNode('releasing an exposed block revokes it from every peer', async () => {
    const { pool, alloc } = await openPool()
    const [table, local] = [await alloc(64), await alloc(64)]
    const server = await localServer({ ...options, expose: { table: { span: table, access: 'r' } } })
    const connections = [await dial(server.address, options), await dial(server.address, options)]
    const regions = connections.map((connection) => connection.region('table', 'r'))
    table.release()
    await expect.poll(() => pool.stats().usedBytes).toBe(64)
    for (const region of regions) {
      await expect(region.peer.read(region, local)).rejects.toEqual(failure('FAILED_PRECONDITION', /revoked/))
    }
    expect(server.stats().connections).toBe(2)
  })

  test('a region of another connection is refused, by a transfer and in a payload', async () => {
    const { alloc, region, grant, remote, user } = await lendBlock(options, pattern(64))
    const other = await connectEnds(options)
    await other.owner.lend(await alloc(64), 'rw')
    const local = await alloc(64)
    const foreign = failure('INVALID_ARGUMENT', /another connection/)
    await expect(other.connection.read(region, local)).rejects.toEqual(foreign)
    await expect(other.connection.write(region, local)).rejects.toEqual(foreign)
    await expect(other.connection.fetchAdd(region, 0, 1n)).rejects.toEqual(foreign)
    // With Python it travels in a reply, whose faults are the server's own.
    const unsendable = options.python ? failure('INTERNAL', /another connection/) : foreign
    await expect(other.user.pass({ region })).rejects.toEqual(unsendable)
    await expect(other.owner.pass({ grant })).rejects.toEqual(foreign)
    expect([bytesOf(remote), bytesOf(local)]).toEqual([pattern(64), new Uint8Array(64)])
    await Promise.all([user.checkAlive(), other.user.checkAlive()])
  })

  testInNode('a reconnect brings fresh regions, and the old ones fail', async () => {
    const { alloc } = await openPool()
    const [table, local] = [await alloc(pattern(64)), await alloc(64)]
    const { connection, owner } = await connectEnds(options, {
      server: { expose: { table: { span: table, access: 'r' } } },
      connect: { reconnect: { minMs: 1, maxMs: 10 } },
    })
    const old = connection.region('table', 'r')
    const reconnected = deferred()
    connection.on('connect', (peer) => peer !== old.peer && reconnected.resolve())
    await owner.peer.close({ graceMs: 0 })
    await reconnected.promise
    await expect(connection.read(old, local)).rejects.toEqual(failure('INVALID_ARGUMENT', /another connection/))
    await expect(old.peer.read(old, local)).rejects.toEqual(failure('UNAVAILABLE'))
    await connection.read(connection.region('table', 'r'), local)
    expect(bytesOf(local)).toEqual(pattern(64))
  })
})

inEachPairing((options) => {
  test('region() refuses an unknown name and missing rights, and treats any name as data', async () => {
    const { alloc } = await openPool()
    const span = await alloc(64)
    const names = ['table', '__proto__', 'é 😀', '']
    const expose = Object.fromEntries(names.map((name) => [name, { span, access: 'r' }]))
    const { connection } = await connectEnds(options, { server: { expose } })
    const regionOf = async (name, access) => connection.region(name, access)
    for (const name of names) expect((await regionOf(name, 'r')).byteLength).toBe(64)
    for (const name of ['tabel', 'constructor']) {
      await expect(regionOf(name, 'r')).rejects.toEqual(failure('NOT_FOUND', /table/))
    }
    for (const access of ['w', 'rw']) {
      await expect(regionOf('table', access)).rejects.toEqual(failure('PERMISSION_DENIED', /table/))
    }
    await expect(regionOf('table', 'x')).rejects.toEqual(failure('INVALID_ARGUMENT', /'r', 'w' or 'rw'/))
  })
})

testInNode('a peer that fails authentication is exposed nothing', async () => {
  let asked = 0
  const server = await localServer({ authenticate: () => Promise.reject(new Error('no')), expose: () => asked++ })
  await expect(dial(server.address)).rejects.toEqual(failure('UNAUTHENTICATED'))
  expect(asked).toBe(0)
})

testInNode('an `expose` with a bad entry fails the connect, and leaves nothing granted', async () => {
  const { pool, alloc } = await openPool()
  const [good, released] = [await alloc(64), await alloc(64)]
  released.release()
  const { address } = await localServer()
  for (const [bad, code] of [
    [{ span: new Uint8Array(8), access: 'r' }, 'INVALID_ARGUMENT'],
    [{ span: good, access: 'all' }, 'INVALID_ARGUMENT'],
    [{ span: good.subspan(64), access: 'r' }, 'INVALID_ARGUMENT'],
    [null, 'INVALID_ARGUMENT'],
    [{ span: released, access: 'r' }, 'FAILED_PRECONDITION'],
  ]) {
    const expose = { good: { span: good, access: 'r' }, weights: bad }
    await expect(connect(address, endpointOptions({ expose }, []))).rejects.toEqual(failure(code, /weights/))
  }
  good.release()
  await expect.poll(() => pool.stats().usedBytes).toBe(0)
})

inEachPairing((options) => {
  test('regions travel anywhere in a payload, with their bounds and rights', async () => {
    const { alloc, owner, user, grant } = await lendBlock(options, pattern(256), 'r')
    const { list, map, large } = await owner.pass({
      list: [{ deep: grant.subspan(8, 16) }],
      map: new Map([[1, grant.subspan(200).subspan(40)]]),
      large: [pattern(200 * KiB), grant.subspan(100, 16)],
    })
    const local = await alloc(16)
    for (const [region, offset] of [
      [list[0].deep, 8],
      [map.get(1), 240],
      [large[1], 100],
    ]) {
      expect([region.access, region.addr - grant.addr]).toEqual(['r', BigInt(offset)])
      await region.peer.read(region, local)
      expect(bytesOf(local)).toEqual(pattern(256).subarray(offset, offset + 16))
    }
    expect(isRegion(large[1])).toBe(options.python !== 'user')
    expect(large[1].peer).toBe(user.peer.peers?.()[0] ?? user.peer)
  })
})

testInNode('regions pass schemas, and travel in replies, streams and declared errors', async () => {
  const Store = service('Store', {
    get: method(value(), z.object({ at: z.custom(isRegion) })),
    list: method(value(), stream(value())),
    busy: method(value(), bytes(), { errors: { moved: value() } }),
  })
  const { alloc, server, connection, grant } = await lendBlock({}, pattern(64), 'r')
  server.add(Store, {
    get: () => ({ at: grant }),
    list: () => [grant, grant],
    busy: (_, call) => Promise.reject(call.error('moved', grant)),
  })
  const store = connection.client(Store)
  const regions = [
    (await store.get()).at,
    ...(await collect(store.list())),
    await store.busy().catch(({ data }) => data),
  ]
  expect(regions).toHaveLength(4)
  for (const region of regions) {
    const local = await alloc(64)
    await connection.read(region, local)
    expect(bytesOf(local)).toEqual(pattern(64))
  }
})

inEachPairing((options) => {
  test('a region that returns to its owner keeps its bounds, and can be passed on again', async () => {
    const { alloc, owner, user, region, grant } = await lendBlock(options, pattern(64), 'r')
    const returned = await user.pass(region.subspan(8, 8))
    expect(returned).toMatchObject({ addr: grant.addr + 8n, rkey: grant.rkey, byteLength: 8 })
    const local = await alloc(8)
    await expect(owner.peer.read(returned, local)).rejects.toEqual(failure('INVALID_ARGUMENT', /own memory/))
    await user.peer.read(await owner.pass(returned), local)
    expect(bytesOf(local)).toEqual(pattern(64).subarray(8, 16))
  })
})

testInNode('a region cannot be widened, by a subspan, a copy or an assignment', async () => {
  const { alloc, remote, owner, user } = await lendBlock({}, pattern(128))
  const { region } = await owner.lend(remote.subspan(32, 32), 'r')
  for (const range of [[33], [16, 17], [-1], [0, -1]])
    expect(() => region.subspan(...range)).toThrow(failure('OUT_OF_RANGE', /32/))
  for (const range of [[0.5], [0, Number.NaN], ['1']]) {
    expect(() => region.subspan(...range)).toThrow(failure('INVALID_ARGUMENT'))
  }
  const local = await alloc(64)
  const { peer, addr, rkey } = region
  const wider = { peer, addr, rkey, access: 'rw', byteLength: 64 }
  for (const forged of [wider, Object.create(region), null, 7]) {
    expect(isRegion(forged)).toBe(false)
    await expect(user.peer.write(forged, local)).rejects.toEqual(failure('INVALID_ARGUMENT', /region/))
  }
  for (const [key, field] of Object.entries(wider)) Reflect.set(region, key, field)
  await expect(user.peer.read(region, local)).rejects.toEqual(failure('OUT_OF_RANGE', /32/))
  await expect(user.peer.write(region, local.subspan(32))).rejects.toEqual(failure('PERMISSION_DENIED'))
  expect(bytesOf(remote)).toEqual(pattern(128))
})

testInNode('an idempotent call that carries a region is not retried on the next connection', async () => {
  const Store = service('Store', { put: method(value(), value(), { idempotent: true }) })
  const { alloc } = await openPool()
  const { server, connection } = await connectEnds({}, { connect: { reconnect: { minMs: 1, maxMs: 10 }, retries: 3 } })
  const seen = []
  server.add(Store, {
    async put({ name }, { peer }) {
      if (seen.push(name) <= 2) await peer.close({ graceMs: 0 })
    },
  })
  const store = connection.client(Store)
  const from = await connection.grant(await alloc(64), 'r')
  await expect(store.put({ name: 'region', from }, { waitForReady: true })).rejects.toEqual(failure('UNAVAILABLE'))
  await store.put({ name: 'plain' }, { waitForReady: true })
  expect(seen).toEqual(['region', 'plain', 'plain'])
})

testInNode('a block in a payload is refused with the remedy, where its receiver has no pool', async () => {
  const { remote, owner } = await lendBlock({}, 64)
  await expect(owner.pass({ remote })).rejects.toEqual(failure('FAILED_PRECONDITION', /option `pool`/))
})
