import type { JsonValue } from '@bufbuild/protobuf'
import type { DescriptorProto } from '@bufbuild/protobuf/wkt'
import { invalid, messageOf, protocolError, RpcError } from '@rdma-rpc/core'
import type { DescribedPayload, MethodDescription } from '../endpoints/reflection.js'
import { defaultJsonName } from '../support/protobuf-descriptors.js'
import { codecIdOf, type ReflectedPayload, reflectPayload } from './payloads.js'

export type PayloadReflector = (described: DescribedPayload) => ReflectedPayload

/** As `reflectPayload`, but the method's protobuf messages take and give protobuf's own JSON. */
export async function reflectorFor({ input, output, errors }: MethodDescription): Promise<PayloadReflector> {
  const payloads = [input, output, ...errors.map(({ data }) => data)]
  const files = payloads.flatMap((payload) => payload?.protobufFiles ?? [])
  if (files.length === 0) return reflectPayload
  const [protobuf, { FileDescriptorProtoSchema }] = await loadProtobuf()
  const { createFileRegistry, fromBinary, fromJson, toBinary, toJson } = protobuf

  const protos = files.map((file) => fromBinary(FileDescriptorProtoSchema, file))
  for (const { messageType } of protos) messageType.forEach(addJsonNames)
  const byName = new Map(protos.map((proto) => [proto.name, proto]))
  const registry = createFileRegistry({ $typeName: 'google.protobuf.FileDescriptorSet', file: [...byName.values()] })

  return (described) => {
    if (described.protobufFiles === undefined) return reflectPayload(described)
    const id = codecIdOf(described.encoding) ?? ''
    const schema = registry.getMessage(id.slice('protobuf:'.length))
    if (schema === undefined) throw protocolError(`its descriptors lack the message of ${described.encoding}`)
    return {
      payload: {
        id,
        encode: (message: Uint8Array) => message,
        decode: (bytes) => toJson(schema, fromBinary(schema, bytes), { registry }),
      },
      fromJson(json, what) {
        try {
          const message = fromJson(schema, json === undefined ? {} : (json as JsonValue), { registry })
          return toBinary(schema, message)
        } catch (cause) {
          throw invalid(`${what} must be protobuf's JSON for ${schema.typeName}: ${messageOf(cause)}.`)
        }
      },
    }
  }
}

/** The descriptors in generated Python code leave the default names out. */
function addJsonNames({ field, nestedType }: DescriptorProto): void {
  for (const each of field) each.jsonName ||= defaultJsonName(each.name)
  nestedType.forEach(addJsonNames)
}

async function loadProtobuf() {
  try {
    return await Promise.all([import('@bufbuild/protobuf'), import('@bufbuild/protobuf/wkt')])
  } catch (cause) {
    const message = 'Cannot call a protobuf method without its library. Run `npm install @bufbuild/protobuf`.'
    throw new RpcError('FAILED_PRECONDITION', message, { cause })
  }
}
