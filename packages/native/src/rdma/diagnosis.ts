import { readdirSync, readFileSync } from 'node:fs'
import { RpcError } from '@rdma-rpc/core'
import { type RdmaAddress, rdmaAddresses } from '../verbs/base/addresses.js'
import { type DeviceAttributes, type PortAttributes, verbs } from '../verbs/base/bindings.js'
import { explain, lockedMemoryLimit, newerLibraries, noRcRemedy } from '../verbs/base/failures.js'
import { numaNodeOf } from '../verbs/numa.js'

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
    const [unserved] = devicesWithoutProvider(devices)
    if (unserved !== undefined) return new RpcError('UNAVAILABLE', `${doing}: ${describeMissingProvider(unserved)}.`)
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

/** What a `doctor` command shows. Never throws. */
export function describeRdma(): RdmaReport {
  let devices: DeviceReport[] | undefined
  try {
    const listed = verbs().listDevices()
    devices = [
      ...listed.map(({ name, sysfsPath }) => ({ ...describeDevice(name), numaNode: numaNodeOf(sysfsPath) })),
      ...devicesWithoutProvider(listed).map((name) => ({
        name,
        ports: [],
        problem: `Cannot use it: ${describeMissingProvider(name)}.`,
      })),
    ]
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

/** Those that this process has a device file for, and that libibverbs still does not list. */
function devicesWithoutProvider(listed: readonly { name: string }[]): string[] {
  try {
    return readdirSync('/dev/infiniband')
      .filter((file) => file.startsWith('uverbs'))
      .map((file) => readFileSync(`/sys/class/infiniband_verbs/${file}/ibdev`, 'utf8').trim())
      .filter((name) => !listed.some((device) => device.name === name))
  } catch {
    return []
  }
}

function describeMissingProvider(name: string): string {
  return (
    `the kernel has the device ${name}, but rdma-core has no provider for it. Install the providers ` +
    `(ibverbs-providers), or a newer rdma-core: ${newerLibraries}`
  )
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
