import { isRecord, protocolError, RpcError } from '@rdma-rpc/core'
import type { CallOptions, Metadata } from '../api/calls.js'
import type { Peer } from '../api/peer.js'
import { reflection, type ServiceDescription } from '../endpoints/reflection.js'
import type { Arguments, Flag } from './command.js'

export const metadataFlag: Record<string, Flag> = {
  metadata: { value: 'KEY=VALUE', help: 'Metadata for each call, that to reflection included; may be repeated' },
}

export function metadataOf(given: Arguments): Metadata {
  return Object.fromEntries(given.pairs('metadata'))
}

/** Asks a server what it serves, and checks the answer's form. */
export async function fetchServices(peer: Peer, options: CallOptions): Promise<ServiceDescription[]> {
  let services: ServiceDescription[]
  try {
    services = await peer.client(reflection).list(undefined, options)
  } catch (cause) {
    if (!(cause instanceof RpcError) || cause.code !== 'UNIMPLEMENTED') throw cause
    const remedy = 'Start it without `reflection: false`, or call it from a program that has its contract.'
    throw new RpcError('UNIMPLEMENTED', `${peer.address} has reflection turned off. ${remedy}`, { cause })
  }
  if (!listOf(isService)(services)) throw protocolError('its list of services is malformed')
  return services
}

type Check = (candidate: unknown) => boolean

const isText: Check = (candidate) => typeof candidate === 'string'

function optional(check: Check): Check {
  return (candidate) => candidate === undefined || check(candidate)
}

function listOf(check: Check): Check {
  return (candidate) => Array.isArray(candidate) && candidate.every(check)
}

function recordOf(checks: Record<string, Check>): Check {
  return (candidate) => isRecord(candidate) && Object.entries(checks).every(([key, check]) => check(candidate[key]))
}

const isField = recordOf({ name: isText, type: isText })
const isPayload = recordOf({ encoding: isText, vendor: optional(isText), fields: optional(listOf(isField)) })
const isMethod = recordOf({
  name: isText,
  shape: isText,
  input: isPayload,
  output: optional(isPayload),
  errors: listOf(recordOf({ reason: isText, data: isPayload })),
})
const isService = recordOf({ name: isText, methods: listOf(isMethod) })
