import { create, createFileRegistry } from '@bufbuild/protobuf'
import {
  FileDescriptorProtoSchema,
  file_google_protobuf_timestamp,
  FieldDescriptorProto_Type as Type,
} from '@bufbuild/protobuf/wkt'
import { RpcError } from 'rdma-rpc'
import { protobufService } from 'rdma-rpc/protobuf'

const field = (name, number, type, more) => ({ name, jsonName: name, number, type, label: 1, ...more })
const rpc = (name, more) => ({ name, inputType: '.shop.Item', outputType: '.shop.Item', ...more })

export const file = create(FileDescriptorProtoSchema, {
  name: 'shop.proto',
  package: 'shop',
  syntax: 'proto3',
  dependency: ['google/protobuf/timestamp.proto'],
  messageType: [
    {
      name: 'Item',
      field: [
        field('name', 1, Type.STRING),
        field('count', 2, Type.INT64),
        field('sold_at', 3, Type.MESSAGE, { jsonName: 'soldAt', typeName: '.google.protobuf.Timestamp' }),
      ],
    },
  ],
  service: [
    {
      name: 'Store',
      method: [
        rpc('GetItem', { options: { idempotencyLevel: 1 } }),
        rpc('Watch', { serverStreaming: true }),
        rpc('Sum', { clientStreaming: true }),
        rpc('Trade', { clientStreaming: true, serverStreaming: true }),
      ],
    },
  ],
})

export const Store = createFileRegistry(file, () => file_google_protobuf_timestamp).getService('shop.Store')
export const Item = Store.method.getItem.input
export const store = protobufService(Store)

/** The name of an item tells `getItem` what to do. */
export const handlers = {
  getItem(item, call) {
    if (item.name === 'missing') throw new RpcError('NOT_FOUND', 'No such item: 100% gone, café.')
    if (item.name === 'slow') return new Promise((resolve) => call.onEnd(() => resolve(item)))
    return item
  },
  *watch({ name, count }) {
    for (let index = 1n; index <= count; index++) yield { name, count: index }
  },
  async sum(items) {
    let count = 0n
    for await (const item of items) count += item.count
    return { count }
  },
  trade: (items) => items,
}
