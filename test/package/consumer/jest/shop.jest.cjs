const { randomUUID } = require('node:crypto')
const { connect, createPool, createServer, isError, method, RpcError, service, stream, value } = require('rdma-rpc')
const { testClient } = require('rdma-rpc/testing')

const shop = service('shop', {
  echo: method(value(), value(), { errors: { GONE: value() } }),
  list: method(value(), stream(value())),
})
const handlers = { echo: (input) => input, list: (items) => items }

async function exercise(client) {
  const input = { at: new Date(5), tags: new Set(['a']), rows: [{ id: 1 }], data: Float32Array.of(1) }
  expect(await client.echo(input)).toStrictEqual(input)
  // Made by Node.js, and so outside Jest's sandbox.
  expect(await client.echo(structuredClone(input))).toStrictEqual(input)
  const replies = await Promise.all([0, 1, 2 ** 20].map((size) => client.echo(new Uint8Array(size))))
  expect(replies.map(({ length }) => length)).toEqual([0, 1, 2 ** 20])
  const items = []
  for await (const item of client.list([1, 2])) items.push(item)
  expect(items).toEqual([1, 2])
}

test('a test client calls', () => exercise(testClient(shop, handlers)))

test('a declared error is an Error of the sandbox', async () => {
  const client = testClient(shop, { echo: (input, call) => Promise.reject(call.error('GONE', input)) })
  const error = await client.echo('tea').catch((thrown) => thrown)
  expect([error instanceof Error, error instanceof RpcError]).toEqual([true, true])
  expect(isError(error, shop.methods.echo, 'GONE')).toBe(true)
})

test.each(['tcp://127.0.0.1:0', `shm://jest-${randomUUID()}`, 'auto://127.0.0.1:0'])('%s serves', async (address) => {
  const server = createServer().add(shop, handlers)
  const connection = await connect(await server.listen(address))
  await exercise(connection.client(shop))
  await connection.close()
  await server.close()
})

test("the addon's errors are understood", async () => {
  const server = createServer()
  const address = await server.listen(`shm://jest-${randomUUID()}`)
  await expect(createServer().listen(address)).rejects.toThrow('The name is in use')
  await server.close()
})

test('a pool gives blocks', async () => {
  const pool = await createPool({ bytes: 4096 })
  const block = await pool.alloc(8)
  expect(block.view(Float64Array)).toEqual(Float64Array.of(0))
  await pool.close()
})
