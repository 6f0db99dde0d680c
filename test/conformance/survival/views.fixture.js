import { deepStrictEqual, ok, strictEqual } from 'node:assert'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { createPool } from 'rdma-rpc'
import { range, retainedBytes } from '../../support/observe.js'
import { contract, dial, expectServing, serve, settle, tableBytes } from './pair.fixture.js'

const quiet = { debug() {}, info() {}, warn() {}, error() {} }

/** A byte stream moves a buffer's memory to a new ArrayBuffer, which the pool knows nothing of. */
async function moveAway(view) {
  const stream = new ReadableStream({ type: 'bytes', start: (controller) => controller.enqueue(view) })
  return (await stream.getReader().read()).value
}

async function withEnds(use) {
  const served = await serve()
  const connection = await dial(served.address)
  const pool = await createPool({ bytes: 2 * tableBytes, logger: quiet })
  await use({ ...served, connection, pool, region: connection.region('table', 'rw') })
  await expectServing(served.address)
  await Promise.all([connection.close({ graceMs: 0 }), served.stop()])
  await pool.close()
}

export const scenarios = {
  'collecting garbage under traffic': () =>
    withEnds(async ({ address, connection, pool, region }) => {
      for (const round of range(3)) {
        const block = await pool.alloc(4096)
        const reading = connection.read(region.subspan(0, 4096), block)
        const calls = range(20).map((id) => connection.client(contract()).echo({ id, round }))
        // Nothing refers to these but the operations under way.
        const forgotten = dial(address).then((other) => other.client(contract()).echo(round))
        void connection.grant(await pool.alloc(64), 'rw')
        await retainedBytes()
        await reading
        strictEqual(await forgotten, round)
        deepStrictEqual(
          await Promise.all(calls),
          range(20).map((id) => ({ id, round })),
        )
        ok(block.view(Uint8Array).every((byte) => byte === 7))
      }
    }),

  'moving a view away in mid-transfer': () =>
    withEnds(async ({ connection, pool, region }) => {
      const block = await pool.alloc(tableBytes)
      const view = block.view(Uint8Array)
      const reading = connection.read(region, block)
      const [moved] = await Promise.all([moveAway(view), settle([reading])])
      block.release()
      const next = await pool.alloc(tableBytes)
      moved.fill(9)
      ok(!next.view(Uint8Array).includes(9), 'a moved view reaches the next block')
      await pool.close()
      strictEqual(moved.fill(1).at(-1), 1)
    }),

  'cloning a view with a transfer list in mid-transfer': () =>
    withEnds(async ({ connection, pool, region }) => {
      const block = await pool.alloc(tableBytes)
      const view = block.view(Uint8Array).fill(7)
      const writing = connection.write(region, block)
      // Versions of Node differ in whether they move, copy or refuse such a buffer.
      const cloning = (async () => structuredClone(view, { transfer: [view.buffer] }))()
      await settle([writing, cloning], (error) => error.name === 'DataCloneError')
      await pool.close()
      const clone = await cloning.catch(() => new Uint8Array(1))
      strictEqual(clone.fill(1).at(-1), 1)
    }),

  'detaching an argument': () =>
    withEnds(async ({ connection }) => {
      const client = connection.client(contract())
      const argument = new Uint8Array(2 ** 22)
      const call = client.echo(argument)
      structuredClone(argument, { transfer: [argument.buffer] })
      strictEqual((await call).length, 2 ** 22)
      strictEqual(await client.echo(1), 1)
    }),

  'using views after both pools have closed in mid-transfer': () =>
    withEnds(async ({ connection, pool, region, table }) => {
      const block = await pool.alloc(tableBytes)
      const views = [block.view(Uint8Array), table.view(Uint8Array)]
      const transfers = settle(range(4).map(() => connection.read(region, block)))
      await nextTurn()
      table.release()
      await Promise.all([pool.close(), transfers])
      await retainedBytes()
      deepStrictEqual(
        views.map((view) => view.length),
        [0, 0],
      )
    }),
}
