import { randomBytes } from 'node:crypto'
import type { TlsOptions } from 'node:tls'
import {
  type Address,
  formatAddress,
  type LinkListener,
  type ListenOptions,
  messageOf,
  type NetworkAddress,
  parseAddress,
} from '@rdma-rpc/core'
import { listenLink } from './links.js'

/** The faster links of an `auto://` listener. It is told before authentication, so it holds no secret. */
export interface Offer {
  shm?: string
  rdmaPort?: number
}

/** Listens on TCP and, without `tls`, on every other link that works here. */
export async function listenAuto(
  address: NetworkAddress,
  optionsFor: (offer: Offer) => ListenOptions,
  tls: TlsOptions | undefined,
): Promise<LinkListener> {
  const offer: Offer = {}
  const options = optionsFor(offer)
  const listeners: LinkListener[] = []
  const close = async (): Promise<void> => void (await Promise.all(listeners.map((listener) => listener.close())))
  const listen = async (at: Address): Promise<Address> => {
    const listener = await listenLink(at, options, tls)
    listeners.push(listener)
    return parseAddress(listener.address)
  }
  const listenIfPossible = (at: Address): Promise<Address | undefined> =>
    listen(at).catch((error) => {
      const fields = { address: formatAddress(address), reason: messageOf(error) }
      options.logger.info(fields, `An auto:// listener does not offer ${at.scheme}://.`)
      return undefined
    })

  // TCP comes last, so that no client sees half an offer. RDMA takes a port of its own: iWARP cannot share TCP's.
  if (tls === undefined) {
    const name = `auto-${randomBytes(16).toString('hex')}`
    if (await listenIfPossible({ scheme: 'shm', name })) offer.shm = name
    const rdma = await listenIfPossible({ scheme: 'rdma', host: address.host, port: 0 })
    if (rdma !== undefined) offer.rdmaPort = (rdma as NetworkAddress).port
  }
  try {
    const { port } = (await listen(address)) as NetworkAddress
    return { address: formatAddress({ ...address, port }), close }
  } catch (error) {
    await close()
    throw error
  }
}
