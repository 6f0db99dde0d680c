import { describe, expect, test } from 'vitest'
import { dial, failureOf, pattern, range, sameBytes, scaled, startServer, useServer } from '../../support/index.js'
import { echo } from './echo.fixture.js'

const KiB = 1024
const MiB = 1024 * KiB
const fixture = new URL('./echo.fixture.js', import.meta.url)
const shared = useServer(fixture, { service: echo })

async function expectEchoes(client, lengths, options) {
  const intact = async (length) =>
    sameBytes(await client.bytes(pattern(length, length), options), pattern(length, length))
  const outcomes = await Promise.all(lengths.map(intact))
  expect(lengths.filter((_, index) => !outcomes[index])).toEqual([])
}

describe('a message', () => {
  // Links cut messages at powers of two, less a few bytes of headers.
  const edges = range(8).flatMap((power) =>
    [-33, -29, -28, -21, -20, -13, -12, -11, 0, 1].map((by) => (KiB << power) + by),
  )

  test('of a size around any boundary arrives intact', async () => {
    for (const length of [0, 1, ...edges]) await expectEchoes(shared.client, [length])
  })

  test('arrives intact among many large and small ones', async () => {
    await expectEchoes(shared.client, edges)
    await expectEchoes(shared.client, edges.toReversed(), { metadata: { shifts: 'the boundaries' } })
  })

  test('may be as large as the default limit of 64 MiB, and no larger', async () => {
    const largest = pattern(64 * MiB + 1)
    const error = await failureOf(shared.client.length(largest))
    expect(error).toMatchObject({ code: 'RESOURCE_EXHAUSTED', message: expect.stringContaining('64 MiB') })
    expect(await shared.client.length(largest.subarray(1))).toBe(64 * MiB)
  })

  test('that is large lets small calls pass', async () => {
    const order = []
    const length = scaled(32, 8) * MiB
    await Promise.all([
      shared.client.length(new Uint8Array(length)).then(() => order.push('large argument')),
      shared.client.value().then(() => order.push('small')),
    ])
    await Promise.all([
      shared.client.generate(length).then(() => order.push('large result')),
      shared.client.value().then(() => order.push('small')),
    ])
    expect(order).toEqual(['small', 'large argument', 'small', 'large result'])
  })
})

describe.each([
  [2 * KiB, 'server'],
  [200 * KiB, 'server'],
  [200 * KiB, 'client'],
])('a limit of %i bytes on the %s', (limit, end) => {
  test.each([undefined, { metadata: { counts: 'apart' } }])('holds both ways, with options %o', async (options) => {
    const limits = { [end]: { maxMessageBytes: limit } }
    const server = await startServer(fixture, { options: limits.server })
    const client = (await dial(server.address, limits.client)).client(echo)
    const refusal = { code: 'RESOURCE_EXHAUSTED', message: expect.stringMatching(/echo\/.*KiB.*maxMessageBytes/) }
    expect(await failureOf(client.length(pattern(limit + 1), options))).toMatchObject(refusal)
    expect(await failureOf(client.generate(limit + 1, options))).toMatchObject(refusal)
    await expectEchoes(client, [limit], options)
  })
})

test('calls past maxQueuedBytes are refused, and those before them succeed', async () => {
  const client = (await dial(shared.server.address, { maxQueuedBytes: MiB })).client(echo)
  const outcomes = await Promise.allSettled(range(100).map(() => client.length(new Uint8Array(256 * KiB))))
  expect(outcomes[0].value).toBe(256 * KiB)
  expect(outcomes[99].reason).toMatchObject({
    code: 'RESOURCE_EXHAUSTED',
    message: expect.stringContaining('maxQueuedBytes'),
  })
  expect(await client.value('afterwards')).toBe('afterwards')
})
