import { BlockList, isIP } from 'node:net'
import type { RdmaAddress } from '../../verbs/base/addresses.js'

/** An address of the server. Addresses of one device have the same `card`. */
export interface OfferedAddress {
  readonly address: string
  readonly card: number
}

/** The two ends of a path. */
export interface Route {
  readonly device: string
  readonly localAddress: string
  readonly remoteAddress: string
}

interface Pair {
  readonly local: RdmaAddress
  readonly remote: OfferedAddress
}

/** No card of a server has such an address: unspecified, loopback, multicast or broadcast. It covers mapped IPv4 too. */
const neverDialled = new BlockList()
neverDialled.addSubnet('0.0.0.0', 8)
neverDialled.addSubnet('127.0.0.0', 8)
neverDialled.addSubnet('224.0.0.0', 4)
neverDialled.addAddress('255.255.255.255')
neverDialled.addSubnet('::', 127, 'ipv6')
neverDialled.addSubnet('ff00::', 8, 'ipv6')

/**
 * Pairs the cards of two hosts, so that every card has a path and as few as possible have two. Cards pair within a
 * subnet if they can, and otherwise through routers. The route that is `taken` counts, and is not returned.
 */
export function planRoutes(locals: readonly RdmaAddress[], remotes: readonly OfferedAddress[], taken?: Route): Route[] {
  const usable = remotes.filter(({ address }) => !neverDialled.check(address, familyOf(address)))
  const pairs = locals.flatMap((local) =>
    usable.filter(({ address }) => isIP(address) === isIP(local.address)).map((remote) => ({ local, remote })),
  )
  const near = pairs.filter(({ local, remote }) => isInSubnet(local, remote.address))
  const hasNoNearPartner = ({ local, remote }: Pair): boolean =>
    !near.some((pair) => pair.local.device === local.device || pair.remote.card === remote.card)
  const candidates = [...near, ...pairs.filter(hasNoNearPartner)]

  // A device's name stands for a local card, and a number for a remote one.
  const used = [taken?.device, remotes.find(({ address }) => address === taken?.remoteAddress)?.card]
  const usesOf = ({ local, remote }: Pair): number =>
    used.filter((card) => card === local.device || card === remote.card).length
  const addsCard = ({ local, remote }: Pair): boolean => !used.includes(local.device) || !used.includes(remote.card)
  const routes: Route[] = []
  // Each round uses one more card, so the loop ends.
  for (;;) {
    const [best] = candidates.filter(addsCard).sort((one, other) => usesOf(one) - usesOf(other))
    if (best === undefined) return routes
    const { local, remote } = best
    used.push(local.device, remote.card)
    routes.push({ device: local.device, localAddress: local.address, remoteAddress: remote.address })
  }
}

export function isInSubnet({ address, prefixLength }: RdmaAddress, other: string): boolean {
  const family = familyOf(address)
  const subnet = new BlockList()
  subnet.addSubnet(address, prefixLength, family)
  return subnet.check(other, family)
}

function familyOf(address: string): 'ipv4' | 'ipv6' {
  return isIP(address) === 6 ? 'ipv6' : 'ipv4'
}
