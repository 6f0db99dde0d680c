import { RpcError } from '@rdma-rpc/core'
import type { CallOptions } from '../api/calls.js'
import type { Peer } from '../api/peer.js'
import { channel, type Methods, method, oneway, service, stream } from '../contract/contract.js'
import { streamsOf } from '../contract/method-spec.js'
import { type Payload, value } from '../encoding/index.js'
import type { MethodDescription, ServiceDescription } from '../endpoints/reflection.js'
import type { CallerChannel } from '../streams/caller-channel.js'
import { type Command, exitCodes, UsageError } from './command.js'
import { connectionFlags, givenTimeoutMs, timeoutMsOf, withConnection } from './connection.js'
import { dateAdder } from './dates.js'
import { parseJson } from './json-input.js'
import { tensorFromJson } from './json-tensors.js'
import { convertMarked } from './marked-fields.js'
import type { Output } from './output.js'
import { type PayloadReflector, reflectorFor } from './protobuf-json.js'
import { fetchServices, metadataFlag, metadataOf } from './services.js'
import { readStdin, readStdinLines } from './text-input.js'

type Stub = (...args: unknown[]) => unknown
type Items = Iterable<unknown> | AsyncIterable<unknown>

export const call: Command = {
  name: 'call',
  operands: { usage: 'ADDRESS SERVICE/METHOD [JSON...]', min: 2, max: Infinity },
  summary: 'Call a method and print its result as JSON',
  details: [
    'A streamed input takes one JSON for each item. With - the input is read from standard input, one item a line.',
    "A protobuf message is written in protobuf's JSON.",
    "Bytes, and the messages of a server's own codec, are strings in base64. A u64 or i64 may be a string.",
    'A tensor is {"type": "float32", "data": [[1, 2], [3, 4]]}, or only its data if the contract gives the type.',
  ].join('\n'),
  flags: {
    date: {
      value: 'FIELD',
      help: 'Send this field as a Date, such as range.from, or . for the whole input; may be repeated',
    },
    tensor: { value: 'FIELD', help: 'Send this field of a value() as a Tensor, named as for --date; may be repeated' },
    ...metadataFlag,
    ...connectionFlags,
  },

  async run(given, output) {
    const [, name = '', ...texts] = given.operands
    const slash = name.lastIndexOf('/')
    if (slash < 1) throw new UsageError(`Name the method as service/method, not ${JSON.stringify(name)}.`)
    const serviceName = name.slice(0, slash)
    const inputs = texts.length === 1 && texts[0] === '-' ? undefined : texts.map((text) => parseJson(text))
    const options = { metadata: metadataOf(given), timeoutMs: timeoutMsOf(given) }

    await withConnection(given, output, async (server) => {
      const described = findMethod(
        await fetchServices(server, options, { jsonSchemas: true, protobufFilesOf: name }),
        serviceName,
        name.slice(slash + 1),
      )
      const addDates = dateAdder(described.input, given.all('date'), output.logger)
      const addMarked = (json: unknown): unknown => addDates(given.all('tensor').reduce(withTensorsAt, json))
      const isSingle = described.shape === 'unary' || described.shape === 'oneway'
      const timeoutMs = isSingle ? options.timeoutMs : givenTimeoutMs(given)
      try {
        await invoke(server, serviceName, described, inputs, addMarked, { ...options, timeoutMs }, output)
      } finally {
        // The call can end before its input does, and a pending read would keep the process alive.
        if (inputs === undefined) process.stdin.destroy()
      }
    })
    return exitCodes.ok
  },
}

/** Without `inputs`, they come from standard input. */
async function invoke(
  server: Peer,
  serviceName: string,
  described: MethodDescription,
  inputs: unknown[] | undefined,
  addMarked: (json: unknown) => unknown,
  options: CallOptions,
  output: Output,
): Promise<void> {
  const { name, shape } = described
  const streams = streamsOf(shape)
  const reflect = await reflectorFor(described)
  const { payload, fromJson } = reflect(described.input)
  const convert = (json: unknown): unknown => fromJson(addMarked(json), `The input of ${serviceName}/${name}`)
  const client = server.client(service(serviceName, { [name]: define(described, payload, reflect) }))
  const stub = client[name] as unknown as Stub

  // Bad input in mid-stream cancels the call, and is then the error to report.
  const badInput = new AbortController()
  const callOptions = { ...options, signal: badInput.signal }
  let input: unknown
  if (streams.input) input = inputs?.map(convert) ?? readItems(convert, badInput)
  else if (inputs === undefined) input = convert(parseJson(await readStdin()))
  else if (inputs.length <= 1) input = convert(inputs[0])
  else throw new UsageError(`${serviceName}/${name} takes one JSON value, not ${inputs.length}. Put it in quotes.`)

  try {
    const result = await (shape === 'channel' ? stub(callOptions) : stub(input, callOptions))
    if (shape === 'channel') void feed(result as CallerChannel, input as Items, badInput)
    if (streams.output) for await (const item of result as Items) await output.value(item)
    else if (shape !== 'oneway') await output.value(result)
    // The handler may have ended only its own direction, and still be reading.
    if (shape === 'channel') await (result as CallerChannel).outcome()
  } catch (error) {
    throw badInput.signal.aborted ? badInput.signal.reason : error
  }
}

function withTensorsAt(json: unknown, path: string): unknown {
  return convertMarked(json, 'tensor', path, (part, place) => tensorFromJson(part, undefined, place))
}

function findMethod(services: ServiceDescription[], serviceName: string, name: string): MethodDescription {
  const served = services.find((candidate) => candidate.name === serviceName)
  const found = served?.methods.find((candidate) => candidate.name === name)
  if (found !== undefined) return found
  const [missing, choices] =
    served === undefined
      ? [`The server has no service ${serviceName}`, services]
      : [`The service ${serviceName} has no method ${name}`, served.methods]
  throw new RpcError(
    'UNIMPLEMENTED',
    `${missing}. It has ${choices.map((choice) => choice.name).join(', ') || 'none'}.`,
  )
}

function define(
  { shape, output, errors }: MethodDescription,
  takes: Payload,
  reflect: PayloadReflector,
): Methods[string] {
  const gives = output === undefined ? value() : reflect(output).payload
  if (shape === 'oneway') return oneway(takes)
  if (shape === 'channel') return channel(takes, gives)
  const streams = streamsOf(shape)
  return method(streams.input ? stream(takes) : takes, streams.output ? stream(gives) : gives, {
    errors: Object.fromEntries(errors.map(({ reason, data }) => [reason, reflect(data).payload])),
  })
}

async function feed(open: CallerChannel, items: Items, badInput: AbortController): Promise<void> {
  try {
    for await (const item of items) await open.send(item)
    void open.end()
  } catch (error) {
    // Any other error says that the call has ended, and the receiving loop reports how.
    if (error instanceof RpcError && ['INVALID_ARGUMENT', 'RESOURCE_EXHAUSTED'].includes(error.code))
      badInput.abort(error)
  }
}

async function* readItems(convert: (json: unknown) => unknown, badInput: AbortController): AsyncIterable<unknown> {
  try {
    for await (const { text, place } of readStdinLines()) yield convert(parseJson(text, place))
  } catch (error) {
    badInput.abort(error)
    throw error
  }
}
