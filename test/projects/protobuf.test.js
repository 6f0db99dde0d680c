// The descriptors are built here. test/package/tools.long.test.js has protoc-gen-es generate them from a .proto file.
import { create, createFileRegistry } from '@bufbuild/protobuf'
import { FileDescriptorProtoSchema, FieldDescriptorProto_Type as Type } from '@bufbuild/protobuf/wkt'
import { method, service } from 'rdma-rpc'
import { protobufMessage, protobufService } from 'rdma-rpc/protobuf'
import { expect, test } from 'vitest'
import { collect, failureOf, localPair } from '../support/index.js'

const field = (name, number, type) => ({ name, jsonName: name, number, type, label: 1 })

function describeStore(...laterFields) {
  const rpc = (name, more) => ({ name, inputType: '.shop.Item', outputType: '.shop.Item', ...more })
  const methods = [
    rpc('GetItem', { options: { idempotencyLevel: 1 } }),
    rpc('Watch', { serverStreaming: true }),
    rpc('Sum', { clientStreaming: true }),
    rpc('Trade', { clientStreaming: true, serverStreaming: true }),
  ]
  const fields = [field('name', 1, Type.STRING), field('count', 2, Type.INT64), ...laterFields]
  const file = create(FileDescriptorProtoSchema, {
    name: 'shop.proto',
    package: 'shop',
    syntax: 'proto3',
    messageType: [{ name: 'Item', field: fields }],
    service: [{ name: 'Store', method: methods }],
  })
  return createFileRegistry(file, () => undefined).getService('shop.Store')
}

const descriptor = describeStore()
const store = protobufService(descriptor)
const handlers = {
  getItem: (item) => item,
  watch: ({ name }) => [{ name }, { name, count: 1n }],
  sum: async (items) => ({ count: (await collect(items)).reduce((sum, { count }) => sum + count, 0n) }),
  trade: (items) => items,
}
const item = (name, count) => ({ $typeName: 'shop.Item', name, count })

test('the contract has the full name, and takes idempotency from the options', () => {
  const idempotent = Object.keys(store.methods).filter((name) => store.methods[name].idempotent)
  expect([store.name, idempotent]).toEqual(['shop.Store', ['getItem']])
})

test('all four kinds of call take some fields and give whole messages', async () => {
  const { client } = await localPair(store, handlers)
  expect(await client.getItem({})).toEqual(item('', 0n))
  expect(await collect(client.watch({ name: 'tea' }))).toEqual([item('tea', 0n), item('tea', 1n)])
  expect(await client.sum([{ count: 2n ** 60n }, { count: 1n }])).toEqual(item('', 2n ** 60n + 1n))
  expect(await collect(client.trade([item('pot', 3n)]))).toEqual([item('pot', 3n)])
})

test('a field that only the client knows passes through the server', async () => {
  const { connection } = await localPair(store, handlers)
  const later = connection.client(protobufService(describeStore(field('gift', 3, Type.BOOL))))
  expect(await later.getItem({ gift: true })).toMatchObject({ gift: true })
})

test('a value or bytes that do not fit fail that call alone', async () => {
  const { client, connection } = await localPair(store, handlers)
  const misfit = { code: 'INVALID_ARGUMENT', message: expect.stringContaining('shop.Item') }
  expect(await failureOf(client.getItem({ count: 'many' }))).toMatchObject(misfit)
  const message = protobufMessage(descriptor.method.getItem.input)
  const cutShort = { ...message, encode: () => Uint8Array.of(10, 200) }
  const broken = connection.client(service('shop.Store', { getItem: method(cutShort, message) }))
  expect((await failureOf(broken.getItem({}))).code).toBe('INVALID_ARGUMENT')
  expect(await client.getItem({ name: 'tea' })).toEqual(item('tea', 0n))
})

test('anything but the right kind of descriptor is refused', () => {
  expect(() => protobufService(descriptor.method.sum.input)).toThrow('descriptor of a service')
  expect(() => protobufService(undefined)).toThrow('descriptor of a service')
  expect(() => protobufMessage(descriptor)).toThrow('descriptor of a message')
})
