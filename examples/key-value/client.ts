import { connect, createPool, isError } from 'rdma-rpc'
import { KeyValue } from './contract.js'
import { TableReader } from './table-reader.js'

const REWRITES = 200

const connection = await connect(process.argv[2] ?? 'shm://key-value')
const pool = await createPool({ bytes: 64 * 1024 })
const store = connection.client(KeyValue)
const reader = new TableReader(connection, pool)
console.log('Transport:', connection.transport)

await store.put({ key: 'capital:Peru', text: 'Lima' })
console.log('capital:Peru is', await reader.get('capital:Peru'))
console.log('capital:Atlantis is', await reader.get('capital:Atlantis'))

try {
  await store.put({ key: 'novel', text: 'word '.repeat(1000) })
} catch (error) {
  if (!isError(error, KeyValue.methods.put, 'tooLarge')) throw error
  console.log(`novel is refused: an entry holds ${error.data.maxBytes} bytes`)
}

// Each read races a write to its slot, and must see the old text or the new one, never a mixture.
const version = (number: number) => `${number} `.repeat(40)
await store.put({ key: 'hot', text: version(0) })
for (let number = 1; number <= REWRITES; number++) {
  const [, text] = await Promise.all([store.put({ key: 'hot', text: version(number) }), reader.get('hot')])
  if (text !== version(number - 1) && text !== version(number)) throw new Error(`Read a mixture: ${text}`)
}
console.log(`${REWRITES} reads raced a write and came back whole; ${reader.tornReads} torn reads were repeated`)

await connection.close()
await pool.close()
