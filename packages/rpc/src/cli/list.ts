import { streamsOf } from '../contract/method-spec.js'
import type { DescribedPayload, MethodDescription } from '../endpoints/reflection.js'
import { type Command, exitCodes } from './command.js'
import { connectionFlags, timeoutMsOf, withConnection } from './connection.js'
import { formatPayload } from './payloads.js'
import { fetchServices, jsonSchemaIn, metadataFlag, metadataOf } from './services.js'

export const list: Command = {
  name: 'list',
  operands: { usage: 'ADDRESS', min: 1, max: 1 },
  summary: "List a server's methods and their payloads",
  details: 'The server must have reflection on, as it is by default.',
  flags: { ...metadataFlag, ...connectionFlags },

  async run(given, output) {
    const options = { metadata: metadataOf(given), timeoutMs: timeoutMsOf(given) }
    const request = output.wantsJson ? { jsonSchemas: true } : undefined
    const services = await withConnection(given, output, (server) => fetchServices(server, options, request))
    const lines = services.flatMap(({ name, methods }) => methods.map((method) => `${name}/${formatMethod(method)}`))
    const parsed = services.map((served) => ({ ...served, methods: served.methods.map(withParsedSchemas) }))
    await output.report({ services: parsed }, lines)
    return exitCodes.ok
  },
}

function withParsedSchemas(method: MethodDescription): object {
  const parse = (payload: DescribedPayload): object =>
    payload.jsonSchema === undefined ? payload : { ...payload, jsonSchema: jsonSchemaIn(payload) }
  const { input, output, errors } = method
  const parsedErrors = errors.map((error) => ({ ...error, data: parse(error.data) }))
  return { ...method, input: parse(input), ...(output && { output: parse(output) }), errors: parsedErrors }
}

function formatMethod({ name, shape, idempotent, input, output, errors }: MethodDescription): string {
  const streams = streamsOf(shape)
  const takes = `${streams.input ? 'stream ' : ''}${formatPayload(input)}`
  const gives = output === undefined ? '' : ` -> ${streams.output ? 'stream ' : ''}${formatPayload(output)}`
  const notes = [
    ...(shape === 'oneway' || shape === 'channel' ? [shape] : []),
    ...(idempotent ? ['idempotent'] : []),
    ...errors.map(({ reason }) => `throws ${reason}`),
  ]
  return `${name}(${takes})${gives}${notes.length > 0 ? `  [${notes.join(', ')}]` : ''}`
}
