// One method, as the three pieces of Python that a service needs of it.
import { streamsOf } from '../../../contract/method-spec.js'
import { bytes, typeOfPayload, valueEncoding } from '../../../encoding/index.js'
import type { DescribedPayload, MethodDescription } from '../../../endpoints/reflection.js'
import { codecIdOf, unknownToThisVersion } from '../../payloads.js'
import { jsonSchemaIn } from '../../services.js'
import {
  anyType,
  atom,
  type Code,
  called,
  classLines,
  dictionary,
  fits,
  generic,
  indent,
  layOut,
  noneType,
  prefixed,
  stringLiteral,
} from './code.js'
import { type Definitions, exactly, type Typing } from './definitions.js'
import { jsonSchemaTyping } from './json-schemas.js'
import { pascalCase } from './names.js'
import { schemaExpression, schemaTyping } from './schemas.js'

export interface PythonMethod {
  /** Its lines in the protocol of the handlers. */
  readonly handler: string[]
  /** Its lines in the protocol of the client. */
  readonly stub: string[]
  readonly declaration: Code
}

interface PythonPayload extends Typing {
  readonly declaration: Code
  readonly isAny: boolean
}

function stubType(
  input: PythonPayload,
  output: PythonPayload | undefined,
  streams: ReturnType<typeof streamsOf>,
): Code {
  if (!output) return input.isAny ? atom('AnyInputOnewayStub') : generic('OnewayStub', input.sent)
  const reply = generic(streams.output ? 'Stream' : 'Reply', output.received)
  if (streams.input) return generic('Stub', generic('Items', input.sent), reply)
  return input.isAny ? generic('AnyInputStub', reply) : generic('Stub', input.sent, reply)
}

/** Defines the method's types, whose names start with `prefix`. */
export function defineMethod(
  method: MethodDescription,
  identifier: string,
  prefix: string,
  definitions: Definitions,
): PythonMethod {
  const streams = streamsOf(method.shape)
  const input = definePayload(method.input, `${prefix}Input`, definitions)
  const output = method.output && definePayload(method.output, `${prefix}Output`, definitions)
  const errors = method.errors.map(({ reason, data }) => defineError(reason, data, prefix, definitions))

  const request = streams.input ? generic('IncomingItems', input.received) : input.received
  const result = generic(
    'Result',
    streams.output && output ? generic('Items', output.sent) : (output?.sent ?? noneType),
  )
  const stub = stubType(input, output, streams)

  const side = ({ declaration }: PythonPayload, isStream: boolean) =>
    isStream ? called('rpc.stream', declaration) : declaration
  const args = [side(input, streams.input)]
  if (output) args.push(side(output, streams.output))
  if (output && errors.length > 0) args.push(prefixed('errors=', dictionary(errors)))
  if (output && method.idempotent) args.push(atom('idempotent=True'))
  if (identifier !== method.name) args.push(atom(`name=${stringLiteral(method.name)}`))

  return {
    handler: [`${indent}@abstractmethod`, ...signatureLines(identifier, request, result)],
    stub: layOut(prefixed(`${identifier}: `, stub), indent),
    declaration: called(output ? 'rpc.method' : 'rpc.oneway', ...args),
  }
}

function signatureLines(identifier: string, request: Code, result: Code): string[] {
  const parameters = [atom('self'), prefixed('request: ', request), atom('call: rpc.Call'), atom('/')]
  const line = `${indent}${called(`def ${identifier}`, ...parameters).flat} -> ${result.flat}: ...`
  if (fits(line)) return [line]
  return [
    `${indent}def ${identifier}(`,
    ...parameters.flatMap((parameter) => layOut(parameter, indent + indent, ',')),
    ...layOut(prefixed(') -> ', result), indent, ': ...'),
  ]
}

function defineError(reason: string, data: DescribedPayload, prefix: string, definitions: Definitions): [string, Code] {
  const words = /[a-z]/.test(reason) ? reason : reason.toLowerCase()
  const name = definitions.claim(`${prefix}${pascalCase(words).replace(/Error$/, '')}Error`)
  const { received, declaration } = definePayload(data, `${name}Data`, definitions)
  const body = [`${indent}reason = ${stringLiteral(reason)}`]
  definitions.blocks.push(classLines(name, generic('rpc.DeclaredError', received), body))
  return [name, declaration]
}

function definePayload(described: DescribedPayload, hint: string, definitions: Definitions): PythonPayload {
  const define = (declaration: Code, build: (name: string) => Typing): PythonPayload => {
    let isAny = false
    const typing = definitions.named(hint, (name) => {
      const built = build(name)
      isAny = built.received.flat === anyType.flat
      return built
    })
    return { ...typing, declaration, isAny }
  }
  const type = typeOfPayload(described)
  if (type !== undefined) return define(schemaExpression(type), (name) => schemaTyping(type, name, definitions))
  const { encoding } = described
  if (encoding === valueEncoding.id) {
    return define(called('rpc.value'), (name) => jsonSchemaTyping(jsonSchemaIn(described) ?? {}, name, definitions))
  }
  const asBytes = atom('bytes')
  if (encoding === bytes().id) return define(called('rpc.bytes_'), () => exactly(asBytes))
  const codecId = codecIdOf(encoding)
  if (codecId === undefined) throw unknownToThisVersion(`the encoding ${encoding}`)
  // The codec itself is JavaScript, so its messages pass through as they are.
  return define(called('rpc.codec', atom(stringLiteral(codecId)), asBytes, asBytes), () => exactly(asBytes))
}
