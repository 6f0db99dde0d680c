import { createPool } from 'rdma-rpc'
import { expect, onTestFinished, test } from 'vitest'
import { dial, failureOf, link, localServer, startServer } from '../../support/index.js'
import { table } from './descriptors.fixture.js'

// The sanitizer's check of vtable pointers needs a descriptor, and raises a false alarm without. All others still halt.
const env = { UBSAN_OPTIONS: 'halt_on_error=0' }
const start = () => startServer(new URL('descriptors.fixture.js', import.meta.url), { ownProcess: { env } })

test('a server without a free descriptor says so, and serves again afterwards', async () => {
  const server = await start()
  await server.exhaust()
  // What becomes of this client depends on the link. One over RDMA may need no descriptor of the server's.
  const attempt = dial(server.address, { reconnect: false }).then(
    () => 'connected',
    () => 'failed',
  )
  if (link !== 'rdma' || (await attempt) === 'failed') {
    await expect.poll(async () => JSON.stringify(await server.logs())).toContain('ulimit -n')
  }
  await server.relieve()
  await attempt
  expect((await dial(server.address)).transport).toBe(link)
})

test('a client without a free descriptor says so, and later reaches a pool that it was granted meanwhile', async () => {
  const pool = await createPool({ bytes: 4096 })
  const block = await pool.alloc(4096)
  block.view(Uint8Array).fill(7)
  onTestFinished(() => pool.close())
  const owner = (await localServer()).add(table, { lend: (_, call) => call.peer.grant(block, 'r') })
  const client = await start()

  await client.exhaust()
  const refusal = await failureOf(client.connect(owner.address))
  expect(refusal).toMatchObject({ code: 'RESOURCE_EXHAUSTED', message: expect.stringContaining('ulimit -n') })
  await client.relieve()
  await client.connect(owner.address)

  await client.exhaust()
  await client.read().catch(() => {})
  await client.relieve()
  expect(await client.read()).toBe(7)
})
