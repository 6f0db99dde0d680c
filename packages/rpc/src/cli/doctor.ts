import { randomUUID } from 'node:crypto'
import { formatAddress, type Transport } from '@rdma-rpc/core'
import { type DeviceReport, describeRdma, type RdmaReport } from '@rdma-rpc/native'
import { type Arguments, type Command, exitCodes, UsageError } from './command.js'
import { checkHost, type Finding } from './host-checks.js'
import { tryLink } from './link-trial.js'
import { stuckSoftRoceRemedy } from './soft-roce.js'

const transports: readonly Transport[] = ['tcp', 'shm', 'rdma']

export const doctor: Command = {
  name: 'doctor',
  operands: { usage: '', min: 0, max: 0 },
  summary: 'Check which links work on this host, and why not',
  details: 'It makes a call to itself on each link, and exits with 1 unless the required ones work.',
  flags: { require: { value: 'LINK', help: 'tcp, shm or rdma; may be repeated (default: all three)' } },

  async run(given, output) {
    const required = requiredOf(given)
    const rdma = describeRdma()
    const host = checkHost(rdma)
    const trials = {
      tcp: [await checkLink('tcp', 'tcp://127.0.0.1:0')],
      shm: [await checkLink('shm', `shm://rdma-rpc-doctor-${randomUUID()}`)],
      rdma: await checkRdmaLink(rdma),
    }
    const works = (link: Transport): boolean => trials[link].some(({ status }) => status === 'ok')
    const findings = [...host, ...transports.flatMap((link) => trials[link])]
    const ok = required.every(works)
    await output.report(
      {
        ok,
        links: Object.fromEntries(transports.map((link) => [link, works(link)])),
        findings,
        devices: rdma.devices.map(deviceJson),
        addresses: rdma.addresses.map(({ address, device }) => ({ address, device })),
        lockedMemoryLimit: rdma.lockedMemoryLimit === Infinity ? null : rdma.lockedMemoryLimit,
      },
      tabulate(findings),
    )
    return ok ? exitCodes.ok : exitCodes.unhealthy
  },
}

/** Programs rely on these fields, so none of the addon's own may slip in. */
function deviceJson({ name, attributes, numaNode, ports }: DeviceReport): object {
  return {
    name,
    windows: attributes?.windows ?? null,
    atomics: attributes?.atomics ?? null,
    numaNode: numaNode ?? null,
    ports: ports.map(({ number, state, protocol, mtu }) => ({ number, state, protocol, mtu })),
  }
}

function requiredOf(given: Arguments): readonly Transport[] {
  if (!given.has('require')) return transports
  return given.all('require').map((name) => {
    const link = transports.find((transport) => transport === name)
    if (link === undefined) throw new UsageError(`--require takes tcp, shm or rdma, not ${JSON.stringify(name)}.`)
    return link
  })
}

async function checkLink(link: Transport, address: string, where = '', timeoutRemedy?: string): Promise<Finding> {
  const fault = await tryLink(address, timeoutRemedy)
  const check = `link ${link}${where}`
  return fault === undefined ? { check, status: 'ok', detail: 'works' } : { check, status: 'problem', detail: fault }
}

/** Tries one address of each device. */
async function checkRdmaLink({ addresses, devices }: RdmaReport): Promise<Finding[]> {
  const findings: Finding[] = []
  for (const [index, { address: host, device }] of addresses.entries()) {
    if (addresses.findIndex((other) => other.device === device) < index) continue
    const report = devices.find(({ name }) => name === device)
    const remedy = report && stuckSoftRoceRemedy(report)
    findings.push(await checkLink('rdma', formatAddress({ scheme: 'rdma', host, port: 0 }), ` on ${device}`, remedy))
  }
  if (findings.length > 0) return findings
  return [{ check: 'link rdma', status: 'problem', detail: 'There is no address to try. Mend the problem above.' }]
}

function tabulate(findings: readonly Finding[]): string[] {
  const width = Math.max(...findings.map(({ check }) => check.length))
  return findings.map(({ check, status, detail }) => `${status.padEnd(8)} ${check.padEnd(width)}  ${detail}`)
}
