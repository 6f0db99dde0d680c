import { type Access, invalid, RpcError } from '@rdma-rpc/core'
import { foreignRegionAdvice } from '../encoding/index.js'
import { checkOpen, type MemoryHost } from './host.js'
import { allows, type Reach, Region, revoked } from './region.js'

/** Makes every check that the peer's card would, since a failure there costs the connection. `verb` is for errors. */
export function checkTarget(host: MemoryHost, region: unknown, access: Access, verb: string): Reach {
  const reach = Region.reachOf(region)
  if (reach === undefined) {
    throw invalid(
      `Cannot ${verb}: the first argument, or a member of it, is no region. Get one from peer.region(), or from a grant that the peer sent.`,
    )
  }
  if (reach.host !== host) throw invalid(foreignRegionAdvice)
  checkOpen(host, verb)
  if (reach.granted.isOurs) {
    throw invalid(`Cannot ${verb}: the region is this end's own memory. Use its span.`)
  }
  if (!allows(reach.access, access)) {
    const message = `Cannot ${verb}: the region has the access '${reach.access}', and this needs '${access}'.`
    throw new RpcError('PERMISSION_DENIED', message)
  }
  if (reach.granted.isRevoked) throw revoked()
  return reach
}
