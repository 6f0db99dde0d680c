import { createPool } from 'rdma-rpc'
import { expect, onTestFinished, test } from 'vitest'
import { dial, localServer } from '../../test/support/index.js'
import { TABLE } from './contract.js'
import { encodeSlot, offsetsOf, SLOT_BYTES } from './slot.js'
import { TableReader } from './table-reader.js'

const TABLE_BYTES = 4 * SLOT_BYTES
const slotOf = (key, letter) => encodeSlot({ key, text: letter.repeat(200) })

/** Exposes a table of free slots, and gives the first two in which `key` may be. */
async function exposeTable(key, patienceMs) {
  const pool = await createPool({ bytes: 64 * 1024 })
  onTestFinished(() => pool.close())
  const block = await pool.alloc(TABLE_BYTES)
  Buffer.from(block.view(Uint8Array).buffer).fill(encodeSlot({ key: '', text: '' }))
  const server = await localServer({ expose: { [TABLE]: { span: block, access: 'r' } } })
  const [home, next] = [...offsetsOf(key, TABLE_BYTES)].map((at) => block.subspan(at, SLOT_BYTES).view(Uint8Array))
  return { home, next, reader: new TableReader(await dial(server.address), pool, patienceMs) }
}

test('a half-written slot is read again until the write has finished', async () => {
  const { home, reader } = await exposeTable('key', 60_000)
  home.set(slotOf('key', 'a'))
  home.set(slotOf('key', 'b').subarray(0, SLOT_BYTES / 2))
  const reading = reader.get('key')
  await expect.poll(() => reader.tornReads).toBeGreaterThan(0)
  home.set(slotOf('key', 'b'))
  expect(await reading).toBe('b'.repeat(200))
})

test('a slot that stays torn is an error', async () => {
  const { home, reader } = await exposeTable('key', 20)
  home.set(slotOf('key', 'a').subarray(0, SLOT_BYTES / 2))
  await expect(reader.get('key')).rejects.toMatchObject({ code: 'DATA_LOSS' })
})

test('a key is found behind another that took its slot', async () => {
  const { home, next, reader } = await exposeTable('key')
  home.set(slotOf('other', 'a'))
  expect(await reader.get('key')).toBeUndefined()
  next.set(slotOf('key', 'b'))
  expect(await reader.get('key')).toBe('b'.repeat(200))
})
