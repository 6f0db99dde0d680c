// A message may be encoded, with tables, before its peer is chosen. The last release reads none.
import { method, optional, RpcError, service, struct, topic, value } from 'rdma-rpc'
import { expect, test } from 'vitest'
import { collect, dial, localServer, range, useServer } from '../support/index.js'
import { lastRelease } from './last-release.js'
import { page, rows } from './rows.fixture.js'

const old = useServer(new URL('rows.fixture.js', import.meta.url), { ownProcess: lastRelease, service: rows })

async function serveHere(handlers) {
  const server = await localServer()
  return server.add(rows, { echo: (input) => input, watch: () => [], point: () => 0, ...handlers })
}

test('rows reach a server of the last release', async () => {
  expect(await old.client.echo(page)).toEqual(page)
})

test('a balancer sends rows to servers of both releases', async () => {
  const server = await serveHere()
  const { echo } = (await dial([server.address, old.server.address])).client(rows)
  const before = await old.server.calls()
  await expect
    .poll(async () => {
      expect(await Promise.all(range(4).map(() => echo(page)))).toEqual(range(4).map(() => page))
      return server.stats().calls > 0 && (await old.server.calls()) > before
    })
    .toBe(true)
})

test('rows that a server of this build has refused are retried on one of the last release', async () => {
  let refusals = 0
  const server = await serveHere({
    echo(input) {
      expect(input).toEqual(page)
      refusals++
      throw new RpcError('UNAVAILABLE', 'Try another server.')
    },
  })
  const { echo } = (await dial([server.address, old.server.address], { retries: 10 })).client(rows)
  for (let call = 0; call < 50 && refusals === 0; call++) expect(await echo(page)).toEqual(page)
  expect(refusals).toBeGreaterThan(0)
})

test('a topic publishes rows to subscribers of both releases', async () => {
  const pages = topic()
  let subscribers = 0
  const server = await serveHere({
    watch() {
      subscribers++
      return pages.subscribe({ onLag: 'wait' })
    },
  })
  const received = [old.server.watch(server.address), collect((await dial(server.address)).client(rows).watch())]
  await expect.poll(() => subscribers).toBe(2)
  pages.publish(page)
  pages.close()
  expect(await Promise.all(received)).toEqual([true, [page]])
})

test('the last release takes an equal flat struct, and refuses one that has evolved', async () => {
  expect(await old.client.point({ x: 1 })).toBe(1)
  const evolved = service('rows', { point: method(struct({ x: 'u8', y: optional('u8') }), value()) })
  await expect(old.connection.client(evolved).point({ x: 1 })).rejects.toMatchObject({ code: 'FAILED_PRECONDITION' })
})
