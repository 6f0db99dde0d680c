import { method, service, stream, value } from 'rdma-rpc'
import { expect, test, vi } from 'vitest'
import {
  collect,
  dial,
  failureOf,
  link,
  localPair,
  pattern,
  range,
  sameBytes,
  scaled,
  startServer,
} from '../../support/index.js'
import { inEachGrantMode, KiB, MiB } from '../memory/pair.fixture.js'
import { echo } from './echo.fixture.js'

const Large = service('Large', { echo: method(value(), value()), relay: method(stream(value()), stream(value())) })
const handlers = { echo: (input) => input, relay: (items) => items }
const bytes = scaled(24 * MiB, 3 * MiB)

/** The first large message of each direction asks for the bounce buffer that later ones use. */
async function warmPair(both, served = handlers) {
  const pair = await localPair(Large, served, { both })
  for (const _ of range(3)) await pair.client.echo(pattern(100 * KiB))
  return pair
}

inEachGrantMode((both) => {
  test('values of all sizes arrive intact side by side, as arguments, results and items', async () => {
    const { client, connection } = await warmPair(both)
    const sizes = [32 * KiB - 1, 40 * KiB, 64 * KiB, 64 * KiB + 1, 69 * KiB, 341 * KiB + 1, MiB + 3]
    const values = sizes.map((size) => ({ first: pattern(size, 1), text: 'between', second: pattern(size >> 1, 2) }))
    const [items, ...echoes] = await Promise.all([collect(client.relay(values)), ...values.map((v) => client.echo(v))])
    const isIntact = ({ first, second }, at) =>
      sameBytes(first, values[at].first) && sameBytes(second, values[at].second)
    expect([...echoes.map(isIntact), ...items.map(isIntact)]).toEqual(Array(2 * sizes.length).fill(true))

    // In SENDs alone it takes 130 on RDMA. A bounce buffer that has been idle is lent again during the first attempt.
    const countSends = async () => {
      const { sends } = connection.stats()
      await client.echo(pattern(MiB))
      return connection.stats().sends - sends
    }
    if (link === 'rdma') await expect.poll(countSends, { timeout: 60_000 }).toBeLessThan(32)
  })
})

test('a value that is cancelled half way reaches its handler whole or not at all', async () => {
  const damaged = []
  const check = (input) => void (sameBytes(input, pattern(bytes)) || damaged.push(input.length))
  const { client } = await localPair(Large, { ...handlers, echo: check })
  for (const turns of range(4)) {
    const controller = new AbortController()
    const cancelled = client.echo(pattern(bytes), { signal: controller.signal }).catch(() => {})
    for (let turn = 0; turn < turns; turn++) await new Promise(setImmediate)
    controller.abort()
    await cancelled
  }
  await client.echo(pattern(bytes))
  expect(damaged).toEqual([])
})

test('a smaller value passes a larger one, and values of like size arrive one after another', async () => {
  const order = []
  const { client } = await warmPair({}, { ...handlers, echo: (input) => void order.push(input.length) })
  order.length = 0
  const sizes = [bytes, bytes - 1, 200 * KiB]
  await Promise.all(sizes.map((size) => client.echo(new Uint8Array(size))))
  expect(order).toEqual([200 * KiB, bytes, bytes - 1])
})

test('a peer that was stopped in the middle of a value gets the next one intact', async () => {
  const server = await startServer(new URL('./echo.fixture.js', import.meta.url), { ownProcess: true })
  const connection = await dial(server.address, { reconnect: false })
  const client = connection.client(echo)
  await client.length(pattern(MiB))
  server.process.signal('SIGSTOP')
  const large = pattern(bytes)
  expect((await failureOf(client.length(large, { timeoutMs: 100 }))).code).toBe('DEADLINE_EXCEEDED')
  large.fill(0)
  server.process.signal('SIGCONT')
  expect(sameBytes(await client.bytes(pattern(MiB, 5)), pattern(MiB, 5))).toBe(true)
  await vi.waitFor(() => expect(connection.stats().activeCalls).toBe(0))
})
