import { createRegistry, type DescFile, type DescService, type Registry, toBinary } from '@bufbuild/protobuf'
import { FileDescriptorProtoSchema } from '@bufbuild/protobuf/wkt'
import { Code } from '@connectrpc/connect'
import { withImports } from '../support/protobuf-descriptors.js'

type Question =
  | { case: 'fileByFilename' | 'fileContainingSymbol' | 'allExtensionNumbersOfType' | 'listServices'; value: string }
  | { case: 'fileContainingExtension'; value: { containingType: string; extensionNumber: number } }
  | { case: undefined }

export interface ReflectionRequest {
  host: string
  messageRequest: Question
}

/** Answers gRPC's reflection from the descriptors of the served services. */
export class Descriptors {
  /** Every type in their files and those files' imports. */
  readonly registry: Registry
  private readonly files: DescFile[]

  constructor(private readonly services: readonly DescService[]) {
    this.files = withImports(services.map(({ file }) => file))
    this.registry = createRegistry(...this.files)
  }

  answer(request: ReflectionRequest): object {
    const notFound = { errorCode: Code.NotFound, errorMessage: 'No served service has that file or symbol.' }
    const messageResponse = this.find(request.messageRequest) ?? { case: 'errorResponse', value: notFound }
    return { validHost: request.host, originalRequest: request, messageResponse }
  }

  private find(question: Question): object | undefined {
    switch (question.case) {
      case 'listServices':
        return {
          case: 'listServicesResponse',
          value: { service: this.services.map(({ typeName: name }) => ({ name })) },
        }
      case 'fileByFilename':
        return describeFile(this.files.find(({ proto }) => proto.name === question.value))
      case 'fileContainingSymbol': {
        // A method or a field is found by its parent.
        const found = this.registry.get(question.value) ?? this.registry.get(question.value.replace(/\.[^.]*$/, ''))
        return describeFile(found?.file)
      }
      case 'fileContainingExtension': {
        const { containingType, extensionNumber } = question.value
        return describeFile(this.extensionsOf(containingType).find(({ number }) => number === extensionNumber)?.file)
      }
      case 'allExtensionNumbersOfType': {
        if (this.registry.getMessage(question.value) === undefined) return undefined
        const extensionNumber = this.extensionsOf(question.value).map(({ number }) => number)
        return { case: 'allExtensionNumbersResponse', value: { baseTypeName: question.value, extensionNumber } }
      }
      default:
        return undefined
    }
  }

  private extensionsOf(typeName: string): { number: number; file: DescFile }[] {
    return [...this.registry].flatMap((type) =>
      type.kind === 'extension' && type.extendee.typeName === typeName ? type : [],
    )
  }
}

/** Clients expect the file that they asked for first, and its imports after it. */
function describeFile(file: DescFile | undefined): object | undefined {
  if (file === undefined) return undefined
  const protos = withImports([file]).map(({ proto }) => toBinary(FileDescriptorProtoSchema, proto))
  return { case: 'fileDescriptorResponse', value: { fileDescriptorProto: protos.reverse() } }
}
