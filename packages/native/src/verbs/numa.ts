import { readFileSync } from 'node:fs'
import { loadAddon } from '../addon.js'
import { type Diagnosis, Verb } from './verb.js'

interface NumaBindings {
  bindThreadToNode(node: number, processors: number[], strict: boolean): void
}

/** A software device has no such file, and the kernel writes -1 where the firmware names no node. */
export function numaNodeOf(sysfsPath: string): number | undefined {
  const text = readSysfs(`${sysfsPath}/device/numa_node`)
  return /^\d+$/.test(text) ? Number(text) : undefined
}

export function bindThread(deviceName: string, node: number | undefined, options: { strict?: boolean }): void {
  const verb = new Verb('sched_setaffinity', `Cannot bind the thread to the NUMA node of ${deviceName}`)
  const strict = verb.flag('strict', verb.options(options, { strict: true }).strict)
  if (node === undefined) {
    const remedy = 'Software devices and machines with one node often have none: check device.numaNode first'
    throw verb.error('ENODEV', 'the device has no NUMA node', remedy)
  }
  const processors = parseList(readSysfs(`/sys/devices/system/node/node${node}/cpulist`))
  if (processors.length === 0) {
    throw verb.error('ENODEV', `node ${node} has no processors online`, 'Leave the thread unbound')
  }
  const diagnose: Diagnosis = (code) => {
    if (code === 'EPERM') return ['this process may not', 'Give the container the SYS_NICE capability']
    if (code !== 'EINVAL') return undefined
    return [`this process may use no processor, or no memory, of node ${node}`, 'Add the node to its cpuset']
  }
  verb.call(() => loadAddon<NumaBindings>().bindThreadToNode(node, processors, strict), diagnose)
}

/** The numbers in a list of the kernel's, such as `0-3,8`. */
export function parseList(list: string): number[] {
  return [...list.matchAll(/(\d+)(?:-(\d+))?/g)].flatMap(([, first, last = first]) =>
    Array.from({ length: Number(last) - Number(first) + 1 }, (_, index) => Number(first) + index),
  )
}

function readSysfs(path: string): string {
  try {
    return readFileSync(path, 'utf8').trim()
  } catch {
    return ''
  }
}
