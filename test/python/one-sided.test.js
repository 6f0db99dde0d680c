// What the conformance suite's scenarios for memory cannot show: a pool of Python's own, and an end that is stopped.
import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { bytesOf, openPool } from '../conformance/memory/pair.fixture.js'
import { hasWindows } from '../support/device.js'
import { failureOf, link, pattern, sameBytes } from '../support/index.js'
import { pythonPair } from './python.fixture.js'

const SIZE = 100_000

async function exposedTable() {
  const { alloc } = await openPool()
  const pair = await pythonPair({ table_bytes: SIZE })
  return { ...pair, alloc, region: pair.connection.region('table', 'rw') }
}

// Over TCP the owner's event loop serves the bytes.
if (link !== 'tcp') {
  test('a read completes while Python is stopped', async () => {
    const { python, connection, alloc, region } = await exposedTable()
    python.kill('SIGSTOP')
    await expect.poll(() => readFileSync(`/proc/${python.pid}/stat`, 'latin1')).toMatch(/\) T /)
    const target = await alloc(SIZE)
    await connection.write(region, await alloc(pattern(SIZE)))
    await connection.read(region, target)
    expect(sameBytes(bytesOf(target), pattern(SIZE))).toBe(true)
  })

  test('a read completes while a handler holds the GIL', async () => {
    const { connection, control, alloc, region } = await exposedTable()
    const target = await alloc(SIZE)
    void failureOf(control.holdGil(7))
    await expect.poll(() => connection.read(region, target).then(() => bytesOf(target).at(-1))).toBe(7)
    expect((await failureOf(control.memory(undefined, { timeoutMs: 50 }))).code).toBe('DEADLINE_EXCEEDED')
    await connection.read(region, target)
    expect(sameBytes(bytesOf(target), new Uint8Array(SIZE).fill(7))).toBe(true)
  })
}

test('a grant keeps its array out of the pool until it is revoked', async () => {
  const { connection, control, alloc } = await exposedTable()
  const [first, second] = [await control.lend(64), await control.lend(128)]
  const local = await alloc(pattern(64))
  expect(await control.revoke()).toBe(64)
  expect((await failureOf(connection.write(second.subspan(64), local))).code).toBe('FAILED_PRECONDITION')
  await connection.write(first, local)
  expect(await control.revoke()).toBe(0)
})

if (link === 'rdma' && hasWindows && !process.env.RDMA_RPC_CARD?.includes('windows=false')) {
  test('a pool is registered once for all its transfers', async () => {
    const { connection, control, alloc } = await exposedTable()
    expect(await control.countRegistrations(await connection.grant(await alloc(64), 'rw'))).toBe(1)
  })
}
