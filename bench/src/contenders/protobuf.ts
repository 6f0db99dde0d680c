import { create, createFileRegistry, type DescMessage, type DescService } from '@bufbuild/protobuf'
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
  service: [{ name: 'Bench', method: [{ name: 'Echo', inputType: '.Entry', outputType: '.Entry' }] }],
})
const registry = createFileRegistry(file, () => undefined)
const descriptor = registry.getMessage('Entry') as DescMessage
export const Bench = registry.getService('Bench') as DescService
/** It calls nothing but protobuf-es, so the socket uses it too. */
export const payload = protobufMessage(descriptor) as unknown as Codec<Entry>

export const ours = () => withFeatures('shm', { payload })
export const byHand = () =>
  plainSocket('unix', { codec: { pack: (sent) => payload.encode(sent as Entry), unpack: payload.decode } })
