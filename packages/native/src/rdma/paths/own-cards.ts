import { performance, type RdmaSettings, RpcError } from '@rdma-rpc/core'
import { type RdmaAddress, rdmaAddresses } from '../../verbs/base/addresses.js'
import { verbs } from '../../verbs/base/bindings.js'
import type { CmId } from '../setup/cm-id.js'
import type { OfferedAddress } from './routes.js'

/** Listing the addresses binds each of them, which is too slow to repeat for every connection. */
const listedForMs = 2000

let known: RdmaAddress[] = []
let listedAt = -Infinity

/** The addresses of the cards that the settings allow. A card that is down or gone stays listed, since it may return. */
export function ownAddresses({ devices }: RdmaSettings): RdmaAddress[] {
  if (performance.now() - listedAt > listedForMs) {
    const present = rdmaAddresses()
    const absent = known.filter(
      (old) => !present.some((now) => now.device === old.device || now.address === old.address),
    )
    known = [...present, ...absent].sort((one, other) => one.device.localeCompare(other.device))
    listedAt = performance.now()
  }
  return known.filter(({ device }) => devices?.includes(device) ?? true)
}

/** What a listener on `host` offers: every address that a wildcard covers, or else just the one. */
export function offeredAddresses(host: string, settings: RdmaSettings): OfferedAddress[] {
  if (host !== '0.0.0.0' && host !== '::') return [{ address: host, card: 0 }]
  const covered = ownAddresses(settings).filter(({ address }) => host === '::' || !address.includes(':'))
  const devices = [...new Set(covered.map(({ device }) => device))]
  const offered = covered.map(({ address, device }) => ({ address, card: devices.indexOf(device) }))
  // A greeting may have no room for all, so one address of each card comes first.
  const isFirst = (entry: OfferedAddress): boolean => entry === offered.find(({ card }) => card === entry.card)
  return [...offered.filter(isFirst), ...offered.filter((entry) => !isFirst(entry))]
}

/** Throws if `rdma.devices` names a device that this thread has never seen. */
export function checkDevices(settings: RdmaSettings, doing: string): void {
  if (settings.devices === undefined) return
  const present = verbs()
    .listDevices()
    .map(({ name }) => name)
  const seen = [...present, ...ownAddresses(settings).map(({ device }) => device)]
  const unknown = settings.devices.find((name) => !seen.includes(name))
  if (unknown === undefined) return
  const why = `rdma.devices names ${JSON.stringify(unknown)}, which this host lacks. Choose from ${present.join(', ')}`
  throw new RpcError('INVALID_ARGUMENT', `${doing}: ${why}.`)
}

/** The name of the id's device, if `rdma.devices` leaves it out. */
export function excludedDevice(id: CmId, { devices }: RdmaSettings): string | undefined {
  const name = devices && verbs().queryId(id.handle).device?.name
  return name === undefined || devices?.includes(name) ? undefined : name
}
