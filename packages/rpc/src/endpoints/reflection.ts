import type { Registry } from '../calls/registry.js'
import { method, type Service, service } from '../contract/contract.js'
import { compileService, type MethodSpec, type Shape } from '../contract/method-spec.js'
import { describePayload, type Payload, type PayloadDescription, value } from '../encoding/index.js'
import { payloadDescriptors } from '../support/protobuf-descriptors.js'
import { jsonSchemaOf } from './json-schemas.js'

export interface ListRequest {
  jsonSchemas?: boolean
  /** The method, as `service/method`, whose protobuf payloads get their `protobufFiles`. */
  protobufFilesOf?: string
}

export interface DescribedPayload extends PayloadDescription {
  /** The schema travels as text, so that its nesting does not count against `maxDepth`. */
  jsonSchema?: string
  protobufFiles?: Uint8Array[]
}

export interface MethodDescription {
  name: string
  shape: Shape
  idempotent: boolean
  input: DescribedPayload
  /** A one-way message has none. */
  output?: DescribedPayload
  errors: { reason: string; data: DescribedPayload }[]
}

export interface ServiceDescription {
  name: string
  methods: MethodDescription[]
}

/** An ordinary service, so authentication, middleware and limits apply to it as to any other. */
export const reflection = service('rdma-rpc.reflection', {
  list: method(value<ListRequest | undefined>(), value<ServiceDescription[]>(), { idempotent: true }),
})

/** Reflection reads the registry at each call, so services that are added later are listed too. */
export function addReflection(registry: Registry): void {
  registry.add(reflection, {
    async list(request: ListRequest | undefined): Promise<ServiceDescription[]> {
      const listed = [...registry.services.values()].filter((served) => served !== reflection)
      const wanted = listed.flatMap(compileService).find(({ name }) => name === request?.protobufFilesOf)
      const files = wanted && (await protobufFilesOf(wanted))
      return listed.map((served) => describeService(served, request?.jsonSchemas === true, files))
    },
  })
}

type ProtobufFiles = Map<Payload, Pick<DescribedPayload, 'protobufFiles'>>

export function describeService(
  described: Service,
  withJsonSchemas: boolean,
  files?: ProtobufFiles,
): ServiceDescription {
  const describe = (payload: Payload): DescribedPayload => {
    const jsonSchema = withJsonSchemas ? jsonSchemaOf(payload) : undefined
    return { ...describePayload(payload), ...(jsonSchema !== undefined && { jsonSchema }), ...files?.get(payload) }
  }
  return { name: described.name, methods: compileService(described).map((spec) => describeMethod(spec, describe)) }
}

async function protobufFilesOf({ input, output, errors }: MethodSpec): Promise<ProtobufFiles> {
  const files: ProtobufFiles = new Map()
  for (const { payload } of [input, output, ...errors.values()]) {
    const protobufFiles = await payloadDescriptors.get(payload)?.()
    if (protobufFiles !== undefined) files.set(payload, { protobufFiles })
  }
  return files
}

function describeMethod(
  { key, shape, idempotent, input, output, errors }: MethodSpec,
  describe: (payload: Payload) => DescribedPayload,
): MethodDescription {
  return {
    name: key,
    shape,
    idempotent,
    input: describe(input.payload),
    ...(shape !== 'oneway' && { output: describe(output.payload) }),
    errors: [...errors].map(([reason, data]) => ({ reason, data: describe(data.payload) })),
  }
}
