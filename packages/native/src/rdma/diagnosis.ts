import { networkInterfaces } from 'node:os'
import { RpcError } from '@rdma-rpc/core'
import { numaNodeOf } from '../verbs/numa.js'
import { type DeviceAttributes, type PortAttributes, verbs } from './bindings.js'
import { Device } from './device.js'
import { explain, lockedMemoryLimit, noRcRemedy } from './failures.js'
import { CmId } from './setup/cm-id.js'

export interface RdmaAddress {
  /** An IP address of this host. */
  readonly address: string
  readonly device: string
}

export interface DeviceReport {
  readonly name: string
  /** Why it cannot be opened or used, if so. */
  readonly problem?: string
  readonly attributes?: DeviceAttributes
  readonly ports: readonly PortAttributes[]
  /** Undefined for a software device, and on a host with one node. */
  readonly numaNode?: number | undefined
}

export interface RdmaReport {
  /** Why rdma:// cannot work on this host, with the remedy. */
  readonly problem: RpcError | undefined
  /** Whether the addon has verbs, and libibverbs and librdmacm loaded. */
  readonly hasLibraries: boolean
  readonly devices: readonly DeviceReport[]
  readonly addresses: readonly RdmaAddress[]
  /** `Infinity` without a limit. */
  readonly lockedMemoryLimit: number
}

/** Why this host has no device for rdma://, if it has none. `doing` begins the message. */
export function rdmaProblem(doing = 'Cannot use RDMA'): RpcError | undefined {
  try {
    const devices = verbs().listDevices()
    if (devices.some(({ transport }) => transport !== 'other')) return undefined
    const why =
      devices.length > 0
        ? `${devices.map(({ name }) => name).join(', ')} has no reliable connected (RC) queue pairs. ${noRcRemedy}`
        : 'this host has no RDMA device. Check `rdma link` and that the provider is installed (ibverbs-providers), ' +
          'add a software device with `rdma link add rxe0 type rxe netdev <interface>`, or use shm:// or tcp://'
    return new RpcError('UNAVAILABLE', `${doing}: ${why}.`)
  } catch (thrown) {
    return explain(thrown, doing)
  }
}

/** The addresses of this host that rdma:// can listen on and be reached at, IPv4 first. Never throws. */
export function rdmaAddresses(): RdmaAddress[] {
  try {
    const candidates = Object.values(networkInterfaces())
      .flatMap((addresses) => addresses ?? [])
      .filter(({ internal, scopeid }) => !internal && !scopeid)
      .sort((one, other) => one.family.localeCompare(other.family))
    return candidates.flatMap(({ address }) => {
      const device = deviceOf(address)
      return device === undefined ? [] : [{ address, device }]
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

/** What a `doctor` command shows. Never throws. */
export function describeRdma(): RdmaReport {
  let devices: DeviceReport[] | undefined
  try {
    devices = verbs()
      .listDevices()
      .map(({ name, sysfsPath }) => ({ ...describeDevice(name), numaNode: numaNodeOf(sysfsPath) }))
  } catch {
    // `problem` says why.
  }
  return {
    problem: rdmaProblem(),
    hasLibraries: devices !== undefined,
    devices: devices ?? [],
    addresses: rdmaAddresses(),
    lockedMemoryLimit: lockedMemoryLimit(),
  }
}

/** Binding is the one test that agrees with the kernel about VLANs, bonds and IPoIB. */
function deviceOf(address: string): string | undefined {
  const id = CmId.create()
  try {
    verbs().bind(id.handle, address, 0)
    const { name, transport } = Device.of(id.handle).attributes
    return transport === 'other' ? undefined : name
  } catch {
    return undefined
  } finally {
    id.close()
  }
}

function describeDevice(name: string): DeviceReport {
  try {
    const context = verbs().openDevice(name)
    try {
      const attributes = verbs().queryDevice(context)
      const ports = Array.from({ length: attributes.portCount }, (_, index) => verbs().queryPort(context, index + 1))
      if (attributes.transport !== 'other') return { name, attributes, ports }
      return { name, attributes, ports, problem: 'It has no reliable connected (RC) queue pairs.' }
    } finally {
      verbs().close(context)
    }
  } catch (thrown) {
    return { name, ports: [], problem: explain(thrown, `Cannot open ${name}`).message }
  }
}
