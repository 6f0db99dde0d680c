import { connect, createServer, type Handler } from 'rdma-rpc'
import { protobufService } from 'rdma-rpc/protobuf'
import { type Item, Store } from './store_pb.js'

export const store = protobufService(Store)

const sum: Handler<typeof store, 'sum'> = async (items) => {
  let count = 0n
  for await (const item of items) count += item.count
  return { count }
}

const server = createServer().add(store, {
  getItem: ({ name, tags }) => ({ name, tags: [...tags, 'seen'] }),
  watch: () => [{ name: 'tea' }, { name: 'pot' }],
  sum,
  trade: (items) => items,
})
const connection = await connect(await server.listen('auto://127.0.0.1:0'))
const client = connection.client(store)

const items: Item[] = [await client.getItem({ name: 'cup' }), await client.sum([{ count: 1n }, { count: 2n }])]
for await (const item of client.watch({})) items.push(item)
for await (const item of client.trade([{ name: 'lid' }])) items.push(item)
console.log(JSON.stringify(items.map(({ name, count, tags }) => `${name} ${count} ${tags}`.trim())))

// @ts-expect-error A count is a bigint.
export const misuse = () => client.getItem({ count: 'many' })

await connection.close()
await server.close()
