import { createPool, createServer, RpcError } from 'rdma-rpc'
import { KeyValue, TABLE } from './contract.js'
import { decodeSlot, encodeSlot, MAX_ENTRY_BYTES, offsetsOf, SLOT_BYTES } from './slot.js'

const TABLE_BYTES = 4096 * SLOT_BYTES

const pool = await createPool({ bytes: TABLE_BYTES })
const block = await pool.alloc(TABLE_BYTES)
const table = block.view(Uint8Array)
const free = encodeSlot({ key: '', text: '' })
for (let offset = 0; offset < TABLE_BYTES; offset += SLOT_BYTES) table.set(free, offset)

const server = createServer({ expose: { [TABLE]: { span: block, access: 'r' } } }).add(KeyValue, {
  put({ key, text }, call) {
    if (key === '') throw new RpcError('INVALID_ARGUMENT', 'A key cannot be empty.')
    if (Buffer.byteLength(key) + Buffer.byteLength(text) > MAX_ENTRY_BYTES) {
      throw call.error('tooLarge', { maxBytes: MAX_ENTRY_BYTES }, 'INVALID_ARGUMENT')
    }
    for (const offset of offsetsOf(key, TABLE_BYTES)) {
      const occupant = decodeSlot(table.subarray(offset))?.key
      if (occupant === key || occupant === '') return table.set(encodeSlot({ key, text }), offset)
    }
    throw call.error('full', undefined, 'RESOURCE_EXHAUSTED')
  },
})
console.log('Listening on', await server.listen(process.argv[2] ?? 'shm://key-value'))

process.once('SIGINT', async () => {
  await server.close()
  await pool.close()
})
