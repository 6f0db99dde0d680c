import { networkInterfaces } from 'node:os'
import { verbs } from './bindings.js'
import { OpenDevice } from './open-device.js'

export interface RdmaAddress {
  /** An IP address of this host. */
  readonly address: string
  readonly prefixLength: number
  readonly interfaceName: string
  readonly device: string
}

/** The addresses of this host that rdma:// can listen on and be reached at, IPv4 first. Never throws. */
export function rdmaAddresses(): RdmaAddress[] {
  try {
    const candidates = Object.entries(networkInterfaces())
      .flatMap(([interfaceName, addresses = []]) => addresses.map((entry) => ({ ...entry, interfaceName })))
      .filter(({ internal, scopeid }) => !internal && !scopeid)
      .sort((one, other) => one.family.localeCompare(other.family))
    return candidates.flatMap(({ address, cidr, interfaceName }) => {
      const device = deviceOf(address)
      return device === undefined
        ? []
        : [{ address, prefixLength: Number(cidr?.split('/')[1] ?? 0), interfaceName, device }]
    })
  } catch {
    return []
  }
}

/** The end of an error about an address that has no device. */
export function suggestAddresses(): string {
  const usable = rdmaAddresses().map(({ address, device }) => `${address} (${device})`)
  if (usable.length > 0) return `This host's RDMA addresses are ${usable.join(', ')}`
  return 'No address of this host is on an RDMA device: give one to the interface that `rdma link` shows'
}

/** Binding is the one test that agrees with the kernel about VLANs, bonds and IPoIB. */
function deviceOf(address: string): string | undefined {
  const channel = verbs().createEventChannel()
  try {
    const id = verbs().createId(channel)
    verbs().bind(id, address, 0)
    const { name, transport } = OpenDevice.of(id).attributes
    return transport === 'other' ? undefined : name
  } catch {
    return undefined
  } finally {
    verbs().close(channel)
  }
}
