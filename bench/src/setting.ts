// Where the benchmarks run: which links there are, and what each must be called in a report.
import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { availableParallelism, cpus, networkInterfaces, release, type } from 'node:os'
import { performance } from 'node:perf_hooks'
import type { Transport } from 'rdma-rpc'
import type { Link } from './contenders/catalogue.js'

export interface Device {
  readonly name: string
  readonly host: string
  readonly softRoce: boolean
}

export interface Setting {
  readonly machine: string
  readonly clockCostNs: number
  /** The CPU is emulated, as in the lab: times mean something only beside perftest's. */
  readonly emulated: boolean
  /** The servers run under `--serve`. */
  readonly remote: boolean
  readonly device: Device | undefined
  readonly links: readonly Link[]
  readonly linkNames: Record<Link, string>
}

const DEVICES = '/sys/class/infiniband'

export function detectSetting(remoteTransport: Transport | undefined): Setting {
  const model = cpus()[0]?.model.trim() ?? 'unknown CPU'
  const emulated = model.includes('QEMU TCG')
  const device = findDevice()
  const remote = remoteTransport !== undefined
  const links: Link[] = []
  if (remote) links.push(remoteTransport, 'tcp')
  else if (device && emulated) links.push('rdma')
  else {
    if (device) links.push('rdma')
    if (process.platform === 'linux') links.push('shm', 'unix')
    links.push('tcp')
  }
  return {
    machine: `${model}, ${availableParallelism()} cores, ${type()} ${release()}, Node ${process.version}`,
    clockCostNs: clockCostNs(),
    emulated,
    remote,
    device,
    links,
    linkNames: {
      rdma: device?.softRoce ? `Soft-RoCE${emulated ? ', emulated' : ''}` : `RDMA${device ? ` (${device.name})` : ''}`,
      shm: 'shared memory',
      tcp: remote ? 'TCP' : 'TCP loopback',
      unix: 'Unix socket',
      none: 'one process',
    },
  }
}

/** The first device whose network interface has an IPv4 address. */
function findDevice(): Device | undefined {
  for (const name of list(DEVICES)) {
    // Only Soft-RoCE names a parent interface; a card lists its interfaces under its PCI device.
    const parent = `${DEVICES}/${name}/parent`
    const softRoce = existsSync(parent)
    const interfaces = softRoce ? [readFileSync(parent, 'utf8').trim()] : list(`${DEVICES}/${name}/device/net`)
    const host = interfaces
      .flatMap((netdev) => networkInterfaces()[netdev] ?? [])
      .find(({ family, internal }) => family === 'IPv4' && !internal)?.address
    if (host) return { name, host, softRoce }
  }
  return undefined
}

function list(directory: string): string[] {
  return existsSync(directory) ? readdirSync(directory) : []
}

/** The best of many batches, since a batch may be interrupted. */
function clockCostNs(): number {
  let bestMs = Infinity
  for (let batch = 0; batch < 100; batch++) {
    const start = performance.now()
    for (let reading = 1; reading < 1000; reading++) performance.now()
    bestMs = Math.min(bestMs, performance.now() - start)
  }
  return Math.round(bestMs * 1000)
}
