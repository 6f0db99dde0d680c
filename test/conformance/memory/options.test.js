import { expect, test } from 'vitest'
import { failureOf, pattern } from '../../support/index.js'
import { bytesOf, connectEnds, failure, openPool } from './pair.fixture.js'

const refusal = (text) => failure('INVALID_ARGUMENT', text)

async function exposeTable() {
  const { alloc } = await openPool()
  const [table, local] = await Promise.all([pattern(64), 64].map(alloc))
  const { connection } = await connectEnds({}, { server: { expose: { table: { span: table, access: 'rw' } } } })
  return { connection, table, local, region: connection.region('table', 'rw') }
}

test('an operation on memory with options that it would ignore fails without running', async () => {
  const { connection, table, local, region } = await exposeTable()
  const signal = AbortSignal.abort()
  const attempts = [
    ['"timeout" is no option of read()', connection.read(region, local, { timeout: 5 })],
    ['must be an object', connection.write(region, local, 5000)],
    ['as in { signal }', connection.write(region, local, signal)],
    ['cannot be cancelled', connection.fetchAdd(region, 0, 1n, { signal })],
    ['cannot be cancelled', connection.compareSwap(region, 0, 0n, 1n, { signal })],
    ['until revoke()', connection.grant(local, 'r', { timeoutMs: 5 })],
  ]
  const errors = await Promise.all(attempts.map(([, attempt]) => failureOf(attempt)))
  expect(errors).toEqual(attempts.map(([text]) => refusal(text)))
  expect([bytesOf(table), bytesOf(local)]).toEqual([pattern(64), new Uint8Array(64)])
})

test("a transfer takes a call's options, and anything else with a signal", async () => {
  const { connection, local, region } = await exposeTable()
  await connection.read(region, local, { timeoutMs: Infinity, metadata: { user: 'a' } })
  expect(bytesOf(local)).toEqual(pattern(64))
  const controller = new AbortController()
  controller.abort()
  expect(await failureOf(connection.read(region, local, controller))).toEqual(failure('CANCELLED'))
})

test('an allocation with a bad option takes no memory', async () => {
  const { pool } = await openPool()
  expect(await failureOf(pool.alloc(8, 5000))).toEqual(refusal('must be an object'))
  expect(await failureOf(pool.alloc(8, { timeout: 5 }))).toEqual(refusal('"timeout" is no option of alloc()'))
  expect(await failureOf(pool.alloc(8, { zero: 0 }))).toEqual(refusal('zero must be true or false'))
  expect(() => pool.tryAlloc(8, { zero: 0 })).toThrow(refusal('zero must be true or false'))
  expect(() => pool.tryAlloc(8, { zeroed: false })).toThrow(refusal('"zeroed" is no option of tryAlloc()'))
  expect(pool.stats().usedBytes).toBe(0)
})
