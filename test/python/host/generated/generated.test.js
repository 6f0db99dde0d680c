// Generated modules at work. checkers.long.test.js has mypy, pyright and ruff read them.
import { create, createFileRegistry, toBinary } from '@bufbuild/protobuf'
import { FileDescriptorProtoSchema, FieldDescriptorProto_Type as Type } from '@bufbuild/protobuf/wkt'
import { isError, Tensor } from 'rdma-rpc'
import { protobufService } from 'rdma-rpc/protobuf'
import { expect, test } from 'vitest'
import { rdmaRpc } from '../../../operations/command.fixture.js'
import { collect, dial, failureOf, localServer } from '../../../support/index.js'
import { generate, here, useProject } from './generated.fixture.js'
import names, { NAMES } from './names.fixture.js'
import { Shop } from './shop.fixture.js'

const project = useProject()

function shopHandlers() {
  const told = []
  return {
    put(item, call) {
      if (item.state === 'sold') throw call.error('SOLD_OUT', { count: 0 })
      return item
    },
    list: () => told,
    *watch(_, call) {
      yield { count: 0 }
      throw call.error('closed', { until: 'Monday' })
    },
    sum: async (items) => ({ count: (await collect(items)).reduce((sum, { count }) => sum + count, 0) }),
    double: async (items) => (await collect(items)).map(({ count }) => ({ count: 2 * count })),
    tell: (news) => void told.push(String(news)),
    plan: ({ step }) => ({ at: step.at, next: [{ at: null }] }),
    classify: ({ image }) => image,
    reverse: (data) => data.reverse(),
    shout: (text) => text.toUpperCase(),
  }
}

test('Python calls and serves every kind of method through a generated contract', async () => {
  await project.generate('shop')
  const server = (await localServer()).add(Shop, shopHandlers())
  const shop = (await dial(await project.start(['shop.py', server.address]))).client(Shop)
  const item = {
    ...{ id: 2n ** 60n, name: 'tea', price: 1.5, added: new Date(0), photo: Uint8Array.of(1), state: 'open' },
    ...{ vector: Float32Array.of(2), note: 'hot', stock: {}, payment: { case: 'credit', value: 7 }, extra: [1] },
  }
  expect(await shop.put(item)).toEqual(item)
  const soldOut = await failureOf(shop.put({ ...item, state: 'sold' }))
  expect([isError(soldOut, Shop.methods.put, 'SOLD_OUT'), soldOut.data]).toEqual([true, { count: 3 }])
  expect(await failureOf(collect(shop.watch({ count: 2 })))).toMatchObject({ code: 'UNAVAILABLE', reason: 'closed' })
  expect(await shop.sum([{ count: 1 }, { count: 2 }])).toEqual({ count: 3 })
  expect(await collect(shop.double([{ count: 4 }]))).toEqual([{ count: 8 }])
  await shop.tell({ count: 1 })
  await expect.poll(() => shop.list()).toEqual(["{'count': 1}"])
  const images = [1, 2, 3].map((rows) => new Tensor('float32', Array(2 * rows).fill(rows), [rows, 2]))
  expect(await Promise.all(images.map((image) => shop.classify({ image })))).toEqual(images)
  expect(await shop.shout('größe')).toBe('GRößE')
})

test('a running server gives the same module as the source of its contract', async () => {
  const server = (await localServer({ monitor: true })).add(Shop, shopHandlers())
  expect(await generate(server.address)).toBe(await generate(here('shop.fixture.js')))
})

test('any name stays a name', async () => {
  await project.generate('names')
  const client = (await dial(await project.start(['names.py']))).client(names.list)
  for (const name of NAMES) expect(await client[name]({ [name]: name, bytes: new Uint8Array() })).toContain(name)
})

test('Python calls and serves a protobuf service from its _pb2 module', async () => {
  const rpc = (name, more) => ({ name, inputType: '.shop.Item', outputType: '.shop.Item', ...more })
  const methods = [rpc('GetItem'), rpc('ToString'), rpc('Trade', { clientStreaming: true, serverStreaming: true })]
  const file = create(FileDescriptorProtoSchema, {
    name: 'store.proto',
    package: 'shop',
    syntax: 'proto3',
    messageType: [{ name: 'Item', field: [{ name: 'count', number: 1, type: Type.INT64, label: 1 }] }],
    service: [{ name: 'Store', method: methods }],
  })
  // A module from protoc makes the same three calls.
  const lines = [
    'from google.protobuf import descriptor_pool',
    'from google.protobuf.internal import builder',
    `DESCRIPTOR = descriptor_pool.Default().AddSerializedFile(bytes([${toBinary(FileDescriptorProtoSchema, file)}]))`,
    'builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())',
    'builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, "store_pb2", globals())',
  ]
  project.write('store_pb2.py', lines.join('\n'))
  const Store = protobufService(createFileRegistry(file, () => undefined).getService('shop.Store'))
  const echo = (input) => input
  const server = (await localServer()).add(Store, { getItem: echo, toString$: echo, trade: echo })
  const address = await project.start(['store.py', server.address])
  const store = (await dial(address)).client(Store)
  expect((await rdmaRpc(['call', '--json', address, 'shop.Store/getItem', '{"count":2}'])).json).toEqual([
    { count: '2' },
  ])
  expect(await store.getItem({ count: 2n ** 60n })).toMatchObject({ count: 2n ** 60n })
  expect(await collect(store.trade([{ count: 1n }, {}]))).toMatchObject([{ count: 2n }, { count: 1n }])
})
