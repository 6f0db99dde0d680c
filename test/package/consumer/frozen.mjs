// A hardened program freezes the built-in prototypes before it imports anything.
for (const { prototype } of [Object, Array, Error, Function, Map, Set, Promise]) Object.freeze(prototype)
await import('./import.mjs')

const { method, service, struct, value } = await import('rdma-rpc')
const { testClient } = await import('rdma-rpc/testing')
const { deepStrictEqual, rejects } = await import('node:assert')

const shadowing = struct({ toString: 'u8', constructor: 'u8' })
const methods = { valueOf: method(value(), value()), row: method(shadowing, shadowing), fail: method(value(), value()) }
const client = testClient(service('shadows', methods), {
  valueOf: (input, call) => ({ ...input, metadata: call.metadata.toString }),
  row: (input) => input,
  fail: () => Promise.reject(new Error('for the log')),
})
const input = { toString: 1, constructor: 2 }
deepStrictEqual(await client.valueOf(input, { metadata: { toString: 'x' } }), { ...input, metadata: 'x' })
deepStrictEqual(await client.row(input), input)
await rejects(client.fail(), { name: 'RpcError', code: 'INTERNAL' })
