import { invalid, isRecord } from '@rdma-rpc/core'
import type { StandardSchemaV1 } from '@standard-schema/spec'
import type { Encoding } from '../encoding/encoding.js'
import { type Payload, resolvePayload, value } from '../encoding/index.js'
import type { Methods, Service, Side, Streamed } from './types.js'

export type Shape = 'unary' | 'server-stream' | 'client-stream' | 'two-way-stream' | 'oneway' | 'channel'

export interface PayloadSpec {
  readonly payload: Payload
  readonly encoding: Encoding
  readonly schema: StandardSchemaV1 | undefined
}

/** What both ends must agree on, and compare when a method is bound to its id. */
export interface Signature {
  readonly name: string
  readonly shape: string
  readonly input: string
  readonly output: string
}

/** A method, checked once and in the form that the call path reads. */
export interface MethodSpec {
  /** `service/method` */
  readonly name: string
  /** How errors begin. They are made once, since most calls would make them for nothing. */
  readonly labels: { readonly call: string; readonly metadata: string }
  readonly service: string
  readonly key: string
  readonly shape: Shape
  readonly input: PayloadSpec
  readonly output: PayloadSpec
  readonly streamsInput: boolean
  readonly streamsOutput: boolean
  /** Whether either side is streamed. */
  readonly streams: boolean
  readonly idempotent: boolean
  readonly errors: ReadonlyMap<string, PayloadSpec>
  readonly signature: Signature
  /** Equal for equal signatures, so that a contract defined again and again takes one id. */
  readonly signatureKey: string
  /** A logged call shows this, and not the schemas. */
  toJSON(): string
}

const maxNameLength = 256
const compiled = new WeakMap<Service, readonly MethodSpec[]>()

export function compileService(service: Service): readonly MethodSpec[] {
  const known = compiled.get(service)
  if (known !== undefined) return known
  const { name, methods } = service ?? {}
  if (typeof name !== 'string' || name === '' || name.length > maxNameLength) {
    throw invalid(`A service needs a name of 1 to ${maxNameLength} characters. Define it with service(name, methods).`)
  }
  if (!isRecord(methods)) throw invalid(`The service ${name} needs a plain object of methods.`)
  const specs = Object.entries(methods).map(([key, method]) => compileMethod(name, key, method))
  compiled.set(service, specs)
  return specs
}

/** Whether this copy of the library has checked the service. */
export function isCompiled(service: Service): boolean {
  return compiled.has(service)
}

function compileMethod(service: string, key: string, method: Methods[string]): MethodSpec {
  const name = `${service}/${key}`
  if (key === 'then') throw invalid(`${name} would make its client look like a promise. Give the method another name.`)
  if (key === '' || key.includes('/') || key.length > maxNameLength) {
    throw invalid(`The method ${name} needs a name of 1 to ${maxNameLength} characters, without a slash.`)
  }
  const shape = shapeOf(name, method)
  const { input: streamsInput, output: streamsOutput } = streamsOf(shape)
  const isCall = method.kind === 'call'
  const payloadOf = (side: Side): Side => (isCall && isStreamed(side) ? side.item : side)
  const input = compilePayload(payloadOf(method.input), `The input of ${name}`)
  const output = compilePayload(method.kind === 'oneway' ? value() : payloadOf(method.output), `The output of ${name}`)
  const errors = new Map<string, PayloadSpec>()
  for (const [reason, payload] of Object.entries(isCall ? method.errors : {})) {
    errors.set(reason, compilePayload(payload, `The error ${reason} of ${name}`))
  }
  const signature = { name, shape, input: input.encoding.id, output: output.encoding.id }
  const idempotent = isCall && method.idempotent === true
  // Each part follows its length, so no two signatures share a key.
  const signatureKey = Object.values(signature)
    .map((part) => `${part.length}:${part}`)
    .join('')
  return {
    name,
    labels: { call: `The call ${name}`, metadata: `The metadata of ${name}` },
    service,
    key,
    shape,
    input,
    output,
    streamsInput,
    streamsOutput,
    streams: streamsInput || streamsOutput,
    idempotent,
    errors,
    signature,
    signatureKey,
    toJSON: () => name,
  }
}

export function streamsOf(shape: Shape): { input: boolean; output: boolean } {
  const both = shape === 'two-way-stream' || shape === 'channel'
  return { input: both || shape === 'client-stream', output: both || shape === 'server-stream' }
}

function shapeOf(name: string, method: Methods[string]): Shape {
  if (method?.kind === 'oneway' || method?.kind === 'channel') return method.kind
  if (method?.kind !== 'call') throw invalid(`${name} is no method. Define it with method(), oneway() or channel().`)
  if (isStreamed(method.input)) return isStreamed(method.output) ? 'two-way-stream' : 'client-stream'
  return isStreamed(method.output) ? 'server-stream' : 'unary'
}

function isStreamed(side: Side): side is Streamed {
  return typeof side === 'object' && side !== null && 'item' in side && !('~standard' in side) && !('encode' in side)
}

function compilePayload(payload: Side, what: string): PayloadSpec {
  const { encoding, schema } = resolvePayload(payload, what)
  return { payload: payload as Payload, encoding, schema }
}
