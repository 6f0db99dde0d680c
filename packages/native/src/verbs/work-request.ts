import type { RegionHandle } from './base/bindings.js'
import { handleOf } from './lifetime.js'
import { StandardRegion, WindowRegion } from './memory-region.js'
import type { MemoryAccess, ProtectionDomain, RemoteAddress, WorkRequest } from './types/objects.js'
import type { Diagnosis, Verb } from './verb.js'

// A device answers a bad request by ending the connection, so whatever can be checked here is.

export interface Part {
  readonly region: StandardRegion
  readonly handle: RegionHandle
  readonly offset: number
  readonly length: number
}

export function checkPart(
  verb: Verb,
  part: Omit<WorkRequest, 'id'>,
  domain: ProtectionDomain,
  defaultLength?: number,
): Part {
  const { region, offset = 0, length: givenLength = defaultLength } = verb.object('the request', part)
  if (region instanceof WindowRegion) {
    throw verb.error('EINVAL', 'a window serves only the peer', 'Pass the region that it is bound to')
  }
  if (!(region instanceof StandardRegion)) {
    throw verb.error('EINVAL', 'region must be a MemoryRegion', 'Get one from protectionDomain.register(span)')
  }
  if (region.protectionDomain !== domain) {
    const remedy = "Register the span in the queue's domain"
    throw verb.error('EINVAL', 'the region is of another protection domain', remedy)
  }
  verb.integer('offset', offset, 0, region.length)
  const rest = region.length - offset
  const length = givenLength === undefined ? rest : verb.integer('length', givenLength, 0)
  if (length > rest) {
    throw verb.error('EINVAL', `${length} bytes at offset ${offset} do not fit in a region of ${region.length}`)
  }
  return { region, handle: handleOf(region, verb), offset, length }
}

export function checkId(verb: Verb, { id }: WorkRequest): number {
  if (typeof id === 'number') return id
  throw verb.error('EINVAL', 'the id of a request must be a number')
}

export function checkRight(verb: Verb, { region }: Part, right: keyof MemoryAccess): void {
  if (!region.access[right]) throw verb.error('EACCES', `the region lacks ${right}`, `Register it with ${right}: true`)
}

export function checkRemote(verb: Verb, remote: RemoteAddress): RemoteAddress {
  const { addr, rkey } = verb.object('the remote address', remote)
  return { addr: verb.uint64('addr', addr), rkey: verb.integer('rkey', rkey, 0, 2 ** 32 - 1) }
}

/** Signed and unsigned values alike. */
export function checkOperand(verb: Verb, name: string, value: bigint): bigint {
  return verb.uint64(name, value, -(1n << 63n))
}

export const diagnoseFullQueue: Diagnosis = (code) =>
  code === 'ENOMEM' ? ['every slot is taken', 'Take completions first, or create a deeper queue'] : undefined
