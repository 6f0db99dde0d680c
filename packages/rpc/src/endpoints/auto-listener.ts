import type { TlsOptions } from 'node:tls'
import {
  type Address,
  formatAddress,
  type LinkListener,
  messageOf,
  type NetworkAddress,
  parseAddress,
} from '@rdma-rpc/core'
import { listenLink } from './links.js'
import { type ListenOptionsFor, type Offer, offerOf, privateAddress } from './offer.js'

/** Listens on TCP and, without `tls`, on every other link that works here. */
export async function listenAuto(
  address: NetworkAddress,
  optionsFor: ListenOptionsFor,
  tls: TlsOptions | undefined,
): Promise<LinkListener> {
  const offer: Offer = {}
  const options = optionsFor({ offer })
  const listeners: LinkListener[] = []
  const close = async (): Promise<void> => void (await Promise.all(listeners.map((listener) => listener.close())))
  const listen = async (at: Address): Promise<Address> => {
    const listener = await listenLink(at, options, tls)
    listeners.push(listener)
    const { hosts = [] } = listener
    if (hosts.length > 0) offer.rdmaHosts = hosts
    return parseAddress(listener.address)
  }

  // TCP comes last, so that no client sees half an offer. RDMA takes a port of its own: iWARP cannot share TCP's.
  for (const scheme of tls === undefined ? (['shm', 'rdma'] as const) : []) {
    try {
      Object.assign(offer, offerOf(await listen(privateAddress(scheme, address.host))))
    } catch (error) {
      const fields = { address: formatAddress(address), reason: messageOf(error) }
      options.logger.info(fields, `An auto:// listener does not offer ${scheme}://.`)
    }
  }
  try {
    const { port } = (await listen(address)) as NetworkAddress
    return { address: formatAddress({ ...address, port }), close }
  } catch (error) {
    await close()
    throw error
  }
}
