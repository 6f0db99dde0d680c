// Where the benchmarks run: which links there are, and what each must be called in a report.
import { availableParallelism, cpus, release, type } from 'node:os'
import { performance } from 'node:perf_hooks'
import type { Transport } from 'rdma-rpc'
import type { Link } from './contenders/catalogue.js'
import { type Device, findDevice } from './device.js'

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
