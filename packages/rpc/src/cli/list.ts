import { streamsOf } from '../contract/method-spec.js'
import type { MethodDescription } from '../endpoints/reflection.js'
import { type Command, exitCodes } from './command.js'
import { connectionFlags, timeoutMsOf, withConnection } from './connection.js'
import { formatPayload } from './payloads.js'
import { fetchServices, metadataFlag, metadataOf } from './services.js'

export const list: Command = {
  name: 'list',
  operands: { usage: 'ADDRESS', min: 1, max: 1 },
  summary: "List a server's methods and their payloads",
  details: 'The server must have reflection on, as it is by default.',
  flags: { ...metadataFlag, ...connectionFlags },

  async run(given, output) {
    const options = { metadata: metadataOf(given), timeoutMs: timeoutMsOf(given) }
    const services = await withConnection(given, output, (server) => fetchServices(server, options))
    const lines = services.flatMap(({ name, methods }) => methods.map((method) => `${name}/${formatMethod(method)}`))
    await output.report({ services }, lines)
    return exitCodes.ok
  },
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
