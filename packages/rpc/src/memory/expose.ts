import { checkOptionNames, holdSpan, invalid, isRecord, RpcError } from '@rdma-rpc/core'
import type { EndpointOptions, Exposed } from '../api/endpoints.js'
import type { OwnGrants } from './own-grants.js'
import { checkAccess, Region } from './region.js'

/** Each exposed region's name, with the id of its grant. */
export type RegionNames = [name: string, id: number][]

/** Returns a copy, so that later changes have no effect. */
export function checkExposed(exposed: unknown): Exposed {
  if (!isRecord(exposed)) {
    throw invalid('expose must be, or return, an object such as { table: { span, access } }.')
  }
  const entries = Object.entries(exposed).map(([name, entry]) => {
    const owner = `the exposed region ${JSON.stringify(name)}`
    const { span, access } = checkOptionNames(owner, entry as Exposed[string], { span: true, access: true })
    checkAccess(access, `The access of ${owner}`)
    holdSpan(span, spanOf(name)).end()
    if (span.byteLength === 0) throw invalid(`${spanOf(name)} is empty.`)
    return [name, { span, access }]
  })
  return Object.fromEntries(entries)
}

/** Grants the peer what the endpoint exposes. */
export async function exposeRegions(
  grants: OwnGrants,
  expose: NonNullable<EndpointOptions['expose']>,
): Promise<RegionNames> {
  const { peer, logger } = grants.host
  const exposed = typeof expose === 'function' ? checkExposed(await expose(peer)) : expose
  const names: RegionNames = []
  for (const [name, { span, access }] of Object.entries(exposed)) {
    try {
      const region = await grants.grant(span, access, spanOf(name))
      names.push([name, Region.reachOf(region)?.granted.id as number])
    } catch (err) {
      // Releasing an exposed block takes it from the peers. It must not keep new ones from connecting.
      if (!(err instanceof RpcError) || err.code !== 'FAILED_PRECONDITION') throw err
      logger.warn({ peer: peer.address, err }, 'A region is no longer exposed.')
    }
  }
  return names
}

export function isRegionNames(value: unknown): value is RegionNames {
  const isPair = (pair: unknown): boolean =>
    Array.isArray(pair) && typeof pair[0] === 'string' && Number.isInteger(pair[1])
  return Array.isArray(value) && value.every(isPair)
}

function spanOf(name: string): string {
  return `The span of the exposed region ${JSON.stringify(name)}`
}
