import { method, service, struct, value } from 'rdma-rpc'
import { expect, test } from 'vitest'
import { dial, localPair } from '../../support/index.js'

/** Runs `define` while every object inherits a `toJSON`, as some libraries arrange. */
function withInheritedToJson(define) {
  Object.defineProperty(Object.prototype, 'toJSON', { value: () => '[object]', writable: true, configurable: true })
  try {
    return define()
  } finally {
    delete Object.prototype.toJSON
  }
}

test('each call reaches its own method', async () => {
  const files = withInheritedToJson(() =>
    service('files', { remove: method(value(), value()), read: method(value(), value()) }),
  )
  const { client } = await localPair(files, { remove: () => 'remove', read: () => 'read' })
  expect([await client.remove(), await client.read()]).toEqual(['remove', 'read'])
})

test('a struct keeps its id, so it matches its equal and no other', async () => {
  const define = (fields) => service('points', { put: method(struct(fields), value()) })
  const [same, other] = withInheritedToJson(() => [define({ x: 'u32' }), define({ x: 'f32' })])
  const { server, client } = await localPair(same, { put: ({ x }) => x })
  const connection = await dial(server.address)
  expect(await client.put({ x: 1 })).toBe(1)
  expect(await connection.client(define({ x: 'u32' })).put({ x: 2 })).toBe(2)
  await expect(connection.client(other).put({ x: 3 })).rejects.toMatchObject({ code: 'FAILED_PRECONDITION' })
})
