import { isRecord, protocolError, RpcError } from '@rdma-rpc/core'
import type { CallOptions, Metadata } from '../api/calls.js'
import type { Peer } from '../api/peer.js'
import {
  type DescribedPayload,
  type ListRequest,
  reflection,
  type ServiceDescription,
} from '../endpoints/reflection.js'
import type { Arguments, Flag } from './command.js'
import { isText, listOf, optional, recordOf } from './shapes.js'

export const metadataFlag: Record<string, Flag> = {
  metadata: { value: 'KEY=VALUE', help: 'Metadata for each call, that to reflection included; may be repeated' },
}

export function metadataOf(given: Arguments): Metadata {
  return Object.fromEntries(given.pairs('metadata'))
}

/** Asks a server what it serves, and checks the answer's form. */
export async function fetchServices(
  peer: Peer,
  options: CallOptions,
  request?: ListRequest,
): Promise<ServiceDescription[]> {
  let services: ServiceDescription[]
  try {
    services = await peer.client(reflection).list(request, options)
  } catch (cause) {
    // The schemas can be what takes the answer past a server's maxMessageBytes.
    if (request && cause instanceof RpcError && cause.code === 'RESOURCE_EXHAUSTED') return fetchServices(peer, options)
    if (!(cause instanceof RpcError) || cause.code !== 'UNIMPLEMENTED') throw cause
    const remedy = 'Start it without `reflection: false`, or call it from a program that has its contract.'
    throw new RpcError('UNIMPLEMENTED', `${peer.address} has reflection turned off. ${remedy}`, { cause })
  }
  if (!listOf(isService)(services)) throw protocolError('its list of services is malformed')
  return services
}

export function jsonSchemaIn({ jsonSchema }: DescribedPayload): Record<string, unknown> | undefined {
  if (jsonSchema === undefined) return undefined
  try {
    const schema: unknown = JSON.parse(jsonSchema)
    if (isRecord(schema)) return schema
  } catch {
    // Reported below, as any other misfit.
  }
  throw protocolError('a JSON Schema in its list of services is malformed')
}

const isPayload = recordOf({
  encoding: isText,
  vendor: optional(isText),
  jsonSchema: optional(isText),
  protobufFiles: optional(listOf((file) => file instanceof Uint8Array)),
})
const isMethod = recordOf({
  name: isText,
  shape: isText,
  input: isPayload,
  output: optional(isPayload),
  errors: listOf(recordOf({ reason: isText, data: isPayload })),
})
const isService = recordOf({ name: isText, methods: listOf(isMethod) })
