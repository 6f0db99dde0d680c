import {
  create,
  type DescMessage,
  type DescMethod,
  type DescService,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from '@bufbuild/protobuf'
import { invalid, refuseSurplus } from '@rdma-rpc/core'
import { type Codec, type Method, method, type Service, type Streamed, service, stream } from './index.js'
import { payloadDescriptors, serviceDescriptors, withImports } from './support/protobuf-descriptors.js'

/** A sender passes a message or any of its fields, and its receiver gets the whole message. */
export type MessageCodec<M extends DescMessage> = Codec<MessageInitShape<M>, MessageShape<M>>

type MethodTypes = Pick<DescMethod, 'methodKind' | 'input' | 'output'>

type SideOf<M extends DescMessage, Kind, StreamingKind> = Kind extends StreamingKind | 'bidi_streaming'
  ? Streamed<MessageCodec<M>>
  : MessageCodec<M>

type MethodOf<M extends MethodTypes> = Method<
  SideOf<M['input'], M['methodKind'], 'client_streaming'>,
  SideOf<M['output'], M['methodKind'], 'server_streaming'>,
  Record<never, never>
>

export type ProtobufService<S extends DescService> = Service<{ [K in keyof S['method']]: MethodOf<S['method'][K]> }>

/** `IDEMPOTENCY_UNKNOWN`. Its enum lives among the well-known types, which are slow to load. */
const idempotencyUnknown = 0

/** The contract of a service that protoc-gen-es has generated, under its full name, such as `shop.v1.Store`. */
export function protobufService<S extends DescService>(descriptor: S, ...surplus: []): ProtobufService<S> {
  refuseSurplus('protobufService()', surplus, 'For declared errors, use method() with protobufMessage()')
  checkKind(descriptor, 'service', 'protobufService() takes the descriptor of a service, such as StoreService')
  const methods = descriptor.methods.map((each) => [each.localName, methodOf(each)])
  const contract: ProtobufService<S> = service(descriptor.typeName, Object.fromEntries(methods))
  serviceDescriptors.set(contract, descriptor)
  return contract
}

/** One message as a payload, for a contract that is written by hand. */
export function protobufMessage<M extends DescMessage>(schema: M, ...surplus: []): MessageCodec<M> {
  refuseSurplus('protobufMessage()', surplus, 'For other ways to encode, write a codec')
  checkKind(schema, 'message', 'protobufMessage() takes the descriptor of a message, such as ItemSchema')
  const codec = Object.freeze({
    id: `protobuf:${schema.typeName}`,
    encode: (message: MessageInitShape<M>) => toBinary(schema, create(schema, message)),
    decode: (bytes: Uint8Array) => fromBinary(schema, bytes),
  })
  payloadDescriptors.set(codec, () => serializeFiles(schema))
  return codec
}

async function serializeFiles({ file }: DescMessage): Promise<Uint8Array[]> {
  const { FileDescriptorProtoSchema } = await import('@bufbuild/protobuf/wkt')
  return withImports([file]).map(({ proto }) => toBinary(FileDescriptorProtoSchema, proto))
}

function methodOf({ methodKind, input, output, idempotency }: DescMethod): Method {
  const sideOf = (schema: DescMessage, streamingKind: DescMethod['methodKind']): Method['input'] =>
    methodKind === streamingKind || methodKind === 'bidi_streaming'
      ? stream(protobufMessage(schema))
      : protobufMessage(schema)
  return method(sideOf(input, 'client_streaming'), sideOf(output, 'server_streaming'), {
    idempotent: idempotency !== idempotencyUnknown,
  })
}

function checkKind(descriptor: { kind: string }, kind: string, expected: string): void {
  if (descriptor?.kind !== kind) throw invalid(`${expected}, from a file that protoc-gen-es 2 has generated.`)
}
