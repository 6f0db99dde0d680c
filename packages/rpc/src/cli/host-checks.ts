import { formatBytes } from '@rdma-rpc/core'
import { addonProblem, type DeviceReport, isInSubnet, type RdmaReport } from '@rdma-rpc/native'
import { mayLockAnything, readOrEmpty } from '../support/locked-memory.js'

export interface Finding {
  readonly check: string
  /** A warning leaves the links working. */
  readonly status: 'ok' | 'warning' | 'problem'
  /** Ends with the remedy unless all is well. */
  readonly detail: string
}

/** Below this, one pool of a useful size or a few hundred connections reach the limit. */
const ampleLockedBytes = 1024 ** 3

/** In the order in which they depend on each other. What an earlier problem makes unknowable is left out. */
export function checkHost(rdma: RdmaReport): Finding[] {
  const runtime = ok('runtime', `Node.js ${process.versions.node} on ${process.platform}-${process.arch}`)
  const noAddon = addonProblem()
  if (noAddon !== undefined) return [runtime, problem('addon', noAddon.message)]
  return [runtime, ok('addon', 'loaded'), ...checkRdma(rdma), checkLockedMemory(rdma.lockedMemoryLimit)]
}

function checkRdma({ problem: cause, hasLibraries, devices, addresses }: RdmaReport): Finding[] {
  if (!hasLibraries) return [problem('libraries', cause?.message ?? 'rdma-core cannot list the devices.')]
  const libraries = ok('libraries', 'libibverbs and librdmacm are loaded')
  if (cause !== undefined) return [libraries, problem('devices', cause.message)]
  const usable = addresses.map(({ address, device }) => `${address} (${device})`).join(', ')
  const noAddress =
    'No IP address of this host is on an RDMA device. Give one to the interface that `rdma link` shows (on ' +
    'InfiniBand, its IPoIB interface), load the rdma_ucm module, and allow access to /dev/infiniband.'
  return [
    libraries,
    ...devices.flatMap(checkDevice),
    usable ? ok('addresses', usable) : problem('addresses', noAddress),
    ...checkPaths(addresses),
  ]
}

/** By default Linux answers ARP for any of its addresses on every interface, which sends RDMA to the wrong card. */
function checkPaths(addresses: RdmaReport['addresses']): Finding[] {
  const cards = [...new Set(addresses.map(({ device }) => device))]
  if (cards.length < 2) return []
  const confused = addresses.filter(
    (one) =>
      addresses.some((other) => other.device !== one.device && isInSubnet(one, other.address)) &&
      !one.address.includes(':') &&
      !answersOnlyForItself(one.interfaceName),
  )
  if (confused.length === 0)
    return [ok('paths', `large transfers can use ${cards.join(', ')}, if the server listens on a wildcard host`)]
  const detail =
    `${confused.map(({ interfaceName }) => interfaceName).join(', ')}: several cards share a subnet and answer ARP for each other. Set ` +
    'net.ipv4.conf.all.arp_ignore=1, and give each card a routing table of its own, as docs/deployment.md shows.'
  return [{ check: 'paths', status: 'warning', detail }]
}

function answersOnlyForItself(interfaceName: string): boolean {
  const settings = ['all', interfaceName].flatMap((name) => [`${name}/arp_ignore`, `${name}/arp_filter`])
  return settings.some((setting) => Number(readOrEmpty(`/proc/sys/net/ipv4/conf/${setting}`)) > 0)
}

function checkDevice({ name, attributes, ports, numaNode: node, problem: cause }: DeviceReport): Finding[] {
  const check = `device ${name}`
  if (cause !== undefined || attributes === undefined) return [problem(check, cause ?? 'It cannot be queried.')]
  const traits = [
    attributes.windows ? 'memory windows' : 'no memory windows',
    attributes.atomics ? 'atomics' : 'no atomics',
    node === undefined ? 'no NUMA node' : `NUMA node ${node}`,
  ]
  const portFindings = ports.map(({ number, state, protocol, mtu }): Finding => {
    const facts = `${state}, ${protocol}, MTU ${mtu}`
    if (state === 'active') return ok(`port ${name}/${number}`, facts)
    const remedy =
      state === 'down'
        ? 'To use it, check its cable, and bring its interface up with `ip link set`'
        : 'To use it, start a subnet manager, such as opensm, on the fabric'
    return { check: `port ${name}/${number}`, status: 'warning', detail: `${facts}. ${remedy}.` }
  })
  return [ok(check, traits.join(', ')), ...portFindings]
}

function checkLockedMemory(limit: number): Finding {
  const check = 'locked memory'
  if (limit === Infinity) return ok(check, 'unlimited')
  if (mayLockAnything())
    return ok(check, `unlimited, as the IPC_LOCK capability lifts the limit of ${formatBytes(limit)}`)
  if (limit >= ampleLockedBytes) return ok(check, formatBytes(limit))
  const detail =
    `The limit is ${formatBytes(limit)}, for all the pools and connections of a process that uses rdma://. Raise it ` +
    'with `ulimit -l` or LimitMEMLOCK=infinity, or give the container the IPC_LOCK capability.'
  return { check, status: 'warning', detail }
}

function ok(check: string, detail: string): Finding {
  return { check, status: 'ok', detail }
}

function problem(check: string, detail: string): Finding {
  return { check, status: 'problem', detail }
}
