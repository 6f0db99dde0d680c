import { bytes, method, service, stream, value } from 'rdma-rpc'
import { expect, test } from 'vitest'
import { collect, deferred, dial, failureOf, localPair, localServer, range } from '../../support/index.js'

const KiB = 1024
const box = service('box', {
  echo: method(value(), value()),
  hold: method(value(), value()),
  size: method(bytes(), value()),
  make: method(value(), bytes()),
  count: method(value(), stream(value())),
})

async function limited(options) {
  const release = deferred()
  const handlers = {
    echo: (input) => input,
    hold: () => release.promise,
    size: (data) => data.length,
    make: (length) => new Uint8Array(length),
    count: range,
  }
  return { ...(await localPair(box, handlers, options)), release: release.resolve }
}

const exhausted = (option) => ({ code: 'RESOURCE_EXHAUSTED', message: expect.stringContaining(option) })

test('maxConnections turns a client away until another leaves', async () => {
  const { server, connection, client } = await limited({ server: { maxConnections: 1 } })
  expect(await failureOf(dial(server.address))).toMatchObject(exhausted('maxConnections'))
  expect(await client.echo(1)).toBe(1)
  await connection.close()
  await expect.poll(() => server.stats().connections).toBe(0)
  expect(await (await dial(server.address)).client(box).echo(2)).toBe(2)
})

test('maxConnections holds for clients that arrive together', async () => {
  const server = await localServer({
    maxConnections: 2,
    authenticate: () => new Promise((resolve) => setTimeout(resolve, 50, true)),
  })
  const outcomes = await Promise.allSettled(range(5).map(() => dial(server.address)))
  expect(outcomes.map(({ reason }) => reason?.code).filter(Boolean)).toEqual(Array(3).fill('RESOURCE_EXHAUSTED'))
  expect(server.logs).toMatchObject([{ level: 'warn', message: expect.stringContaining('maxConnections') }])
})

test('maxHandshakes bounds the unfinished ones, and a client that gives up frees its place', async () => {
  const entered = deferred()
  const authenticate = ({ hold }) => !hold || new Promise(() => entered.resolve())
  const server = await localServer({ authenticate, maxHandshakes: 1 })
  const abort = new AbortController()
  const held = failureOf(dial(server.address, { credentials: { hold: 'yes' }, signal: abort.signal }))
  await entered.promise
  expect(await failureOf(dial(server.address))).toMatchObject(exhausted('maxHandshakes'))
  abort.abort()
  await held
  await expect.poll(() => dial(server.address).then(Boolean)).toBe(true)
})

test('handshakeTimeoutMs ends a handshake, which stays over when authenticate returns after all', async () => {
  const release = deferred()
  const server = await localServer({ authenticate: () => release.promise, handshakeTimeoutMs: 300 })
  expect((await failureOf(dial(server.address, { timeoutMs: 1e6 }))).code).toMatch(/DEADLINE_EXCEEDED|UNAVAILABLE/)
  release.resolve()
  await new Promise(setImmediate)
  expect(server.stats().connections).toBe(0)
})

test('maxCallsPerConnection refuses the calls beyond it, on that connection alone', async () => {
  const { server, client, release } = await limited({ server: { maxCallsPerConnection: 3 } })
  const held = range(3).map(() => client.hold())
  expect(await failureOf(client.echo(1))).toMatchObject(exhausted('maxCallsPerConnection'))
  expect(await (await dial(server.address)).client(box).echo(1)).toBe(1)
  release()
  await Promise.all(held)
  expect(await client.echo(1)).toBe(1)
})

test.each(['server', 'connect'])(
  'the size and depth limits of the %s end hold both ways, and cost only the call',
  async (end) => {
    const { client } = await limited({ [end]: { maxMessageBytes: 8 * KiB, maxMetadataBytes: KiB, maxDepth: 4 } })
    expect(await failureOf(client.size(new Uint8Array(8 * KiB + 1)))).toMatchObject(exhausted('maxMessageBytes'))
    expect(await failureOf(client.make(8 * KiB + 1))).toMatchObject(exhausted('maxMessageBytes'))
    expect(await failureOf(client.echo(1, { metadata: { long: 'x'.repeat(KiB) } }))).toMatchObject(
      exhausted('maxMetadataBytes'),
    )
    for (const options of [undefined, {}]) {
      expect(await failureOf(client.echo([[[[[1]]]]], options))).toMatchObject(exhausted('maxDepth'))
    }

    expect(await client.size(await client.make(8 * KiB))).toBe(8 * KiB)
    expect(await client.echo([[[[1]]]], { metadata: { long: 'x'.repeat(KiB / 2) } })).toEqual([[[[1]]]])
  },
)

test.each([
  ['connect', 2 * KiB],
  ['server', 2 * KiB],
  ['server', 6 * KiB],
  ['server', 400 * KiB],
])('credentials over the limit of the %s end never reach authenticate (%i bytes)', async (end, length) => {
  let asked = 0
  const limitOf = (side) => ({ maxMetadataBytes: side === end ? KiB : 512 * KiB })
  const server = await localServer({ authenticate: () => ++asked, ...limitOf('server') })
  const credentials = { token: 'x'.repeat(length) }
  expect(await failureOf(dial(server.address, { credentials, ...limitOf('connect') }))).toMatchObject(
    exhausted('maxMetadataBytes'),
  )
  expect(asked).toBe(0)
})

test('maxQueuedBytes fails the calls that would pile up, and the rest go through', async () => {
  const { client } = await limited({ connect: { maxQueuedBytes: 256 * KiB } })
  const data = new Uint8Array(128 * KiB)
  const outcomes = await Promise.allSettled(range(400).map(() => client.size(data)))
  expect(outcomes[0].value).toBe(data.length)
  expect(outcomes.at(-1).reason).toMatchObject(exhausted('maxQueuedBytes'))
  expect(await client.size(data)).toBe(data.length)
})

test('maxBufferedBytes bounds the open streams, and one that ends makes room', async () => {
  const { client } = await limited({ connect: { streamWindowBytes: 16 * KiB, maxBufferedBytes: 32 * KiB } })
  const open = [client.count(5000), client.count(5000)]
  expect(await failureOf(collect(client.count(1)))).toMatchObject(exhausted('maxBufferedBytes'))
  for (const items of open) items.cancel()
  expect(await collect(client.count(2))).toEqual([0, 1])
})
