import { createPool, createServer, move } from 'rdma-rpc'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { RELEASE_ROOT } from '../../tools/setup/last-release.js'
import { endpointOptions, freeAddress, useServer } from '../support/index.js'
import { checks, runCheck } from './checks.fixture.js'
import { mixed, TOKEN } from './contract.fixture.js'
import { lastRelease, releaseUrl } from './last-release.js'
import { serve } from './server.fixture.js'

const names = Object.keys(checks)
const old = useServer(new URL('peer.fixture.js', import.meta.url), {
  ownProcess: lastRelease,
  connect: { credentials: { token: TOKEN } },
})

test('the other process runs the last release, with its own addon', async () => {
  expect(await old.server.loaded()).toEqual({
    entry: `${releaseUrl}packages/rpc/dist/index.js`,
    addons: [expect.stringContaining(RELEASE_ROOT)],
  })
})

describe('a client of this build and a server of the last release', () => {
  test.each(names)('%s', (name) => runCheck(name, old.server.address))

  test('a span fails its call alone, with an error that says why', async () => {
    const pool = await createPool({ bytes: 64 })
    const client = old.connection.client(mixed)
    await expect(client.value(move(await pool.alloc(64)))).rejects.toMatchObject({
      code: 'UNIMPLEMENTED',
      message: expect.stringContaining('a release that takes none'),
    })
    expect([await client.value(1), pool.stats().usedBytes]).toEqual([1, 0])
    await pool.close()
  })
})

describe('a client of the last release and a server of this build', () => {
  let server
  let stop
  let address
  beforeAll(async () => {
    stop = await serve((options) => (server = createServer(endpointOptions(options, []))))
    address = await server.listen(freeAddress())
  })
  afterAll(() => stop())

  test.each(names)('%s', (name) => old.server.runCheck(name, address))
})
