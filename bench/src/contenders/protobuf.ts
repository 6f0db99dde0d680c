import { create, createFileRegistry, type DescMessage } from '@bufbuild/protobuf'
import { FileDescriptorProtoSchema, FieldDescriptorProto_Type as Type } from '@bufbuild/protobuf/wkt'
import type { Codec } from 'rdma-rpc'
import { protobufMessage } from 'rdma-rpc/protobuf'
import type { Entry } from '../load/payloads.js'
import { plainSocket } from './plain-socket.js'
import { withFeatures } from './production.js'

const types = { id: Type.UINT32, key: Type.STRING, score: Type.DOUBLE }
const field = Object.entries(types).map(([name, type], index) => ({ name, type, number: index + 1, label: 1 }))
const file = create(FileDescriptorProtoSchema, {
  name: 'bench.proto',
  syntax: 'proto3',
  messageType: [{ name: 'Entry', field }],
})
const descriptor = createFileRegistry(file, () => undefined).getMessage('Entry') as DescMessage
/** It calls nothing but protobuf-es, so the socket uses it too. */
const payload = protobufMessage(descriptor) as unknown as Codec<Entry>

export const ours = () => withFeatures('shm', { payload })
export const byHand = () =>
  plainSocket('unix', { codec: { pack: (sent) => payload.encode(sent as Entry), unpack: payload.decode } })
