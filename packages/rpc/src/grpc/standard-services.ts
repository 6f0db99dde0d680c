// The descriptors of gRPC's health and reflection services, as their .proto files in the gRPC project define them.
import { create, createFileRegistry, type DescService, type MessageInitShape } from '@bufbuild/protobuf'
import {
  type DescriptorProtoSchema,
  type FieldDescriptorProtoSchema,
  FileDescriptorProtoSchema,
  FieldDescriptorProto_Label as Label,
  FieldDescriptorProto_Type as Type,
} from '@bufbuild/protobuf/wkt'
import { defaultJsonName } from '../support/protobuf-descriptors.js'

type Field = MessageInitShape<typeof FieldDescriptorProtoSchema>

/** A string as the type is the full name of a message. */
function field(number: number, name: string, type: Type | string, more?: Omit<Field, '$typeName'>): Field {
  const typed = typeof type === 'string' ? { type: Type.MESSAGE, typeName: type } : { type }
  return { number, name, jsonName: defaultJsonName(name), label: Label.OPTIONAL, ...typed, ...more } as Field
}

function message(name: string, ...field: Field[]): MessageInitShape<typeof DescriptorProtoSchema> {
  return { name, field }
}

function serviceOf(file: MessageInitShape<typeof FileDescriptorProtoSchema>): DescService {
  const proto = Object.assign(create(FileDescriptorProtoSchema, file), { syntax: 'proto3' })
  return createFileRegistry(proto, () => undefined).getFile(proto.name)?.services[0] as DescService
}

export const ServingStatus = { UNKNOWN: 0, SERVING: 1, NOT_SERVING: 2, SERVICE_UNKNOWN: 3 } as const

const healthTypes = {
  inputType: '.grpc.health.v1.HealthCheckRequest',
  outputType: '.grpc.health.v1.HealthCheckResponse',
}

export const Health = serviceOf({
  name: 'grpc/health/v1/health.proto',
  package: 'grpc.health.v1',
  messageType: [
    message('HealthCheckRequest', field(1, 'service', Type.STRING)),
    {
      name: 'HealthCheckResponse',
      field: [field(1, 'status', Type.ENUM, { typeName: `${healthTypes.outputType}.ServingStatus` })],
      enumType: [
        { name: 'ServingStatus', value: Object.entries(ServingStatus).map(([name, number]) => ({ name, number })) },
      ],
    },
  ],
  service: [
    {
      name: 'Health',
      method: [
        { name: 'Check', ...healthTypes },
        { name: 'Watch', ...healthTypes, serverStreaming: true },
      ],
    },
  ],
})

/** The two versions differ only in their package, and many tools still know only the older. */
export const reflectionServices = ['v1', 'v1alpha'].map((version) => {
  const own = `.grpc.reflection.${version}.`
  const choice = { oneofIndex: 0 }
  const repeated = { label: Label.REPEATED }
  const types = { inputType: `${own}ServerReflectionRequest`, outputType: `${own}ServerReflectionResponse` }
  return serviceOf({
    name: `grpc/reflection/${version}/reflection.proto`,
    package: `grpc.reflection.${version}`,
    messageType: [
      {
        name: 'ServerReflectionRequest',
        oneofDecl: [{ name: 'message_request' }],
        field: [
          field(1, 'host', Type.STRING),
          field(3, 'file_by_filename', Type.STRING, choice),
          field(4, 'file_containing_symbol', Type.STRING, choice),
          field(5, 'file_containing_extension', `${own}ExtensionRequest`, choice),
          field(6, 'all_extension_numbers_of_type', Type.STRING, choice),
          field(7, 'list_services', Type.STRING, choice),
        ],
      },
      {
        name: 'ServerReflectionResponse',
        oneofDecl: [{ name: 'message_response' }],
        field: [
          field(1, 'valid_host', Type.STRING),
          field(2, 'original_request', types.inputType),
          field(4, 'file_descriptor_response', `${own}FileDescriptorResponse`, choice),
          field(5, 'all_extension_numbers_response', `${own}ExtensionNumberResponse`, choice),
          field(6, 'list_services_response', `${own}ListServiceResponse`, choice),
          field(7, 'error_response', `${own}ErrorResponse`, choice),
        ],
      },
      message('ExtensionRequest', field(1, 'containing_type', Type.STRING), field(2, 'extension_number', Type.INT32)),
      message('FileDescriptorResponse', field(1, 'file_descriptor_proto', Type.BYTES, repeated)),
      message(
        'ExtensionNumberResponse',
        field(1, 'base_type_name', Type.STRING),
        field(2, 'extension_number', Type.INT32, repeated),
      ),
      message('ListServiceResponse', field(1, 'service', `${own}ServiceResponse`, repeated)),
      message('ServiceResponse', field(1, 'name', Type.STRING)),
      message('ErrorResponse', field(1, 'error_code', Type.INT32), field(2, 'error_message', Type.STRING)),
    ],
    service: [
      {
        name: 'ServerReflection',
        method: [{ name: 'ServerReflectionInfo', ...types, clientStreaming: true, serverStreaming: true }],
      },
    ],
  })
})
