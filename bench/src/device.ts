import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { networkInterfaces } from 'node:os'
import { join } from 'node:path'

export interface Device {
  readonly name: string
  readonly host: string
  readonly softRoce: boolean
}

/** The first RDMA device that this process can open, and that has an active port and an IPv4 address. */
export function findDevice(root = '/', interfaces = networkInterfaces()): Device | undefined {
  // A container sees the host's devices in sysfs, even when it is not given their device files.
  if (!existsSync(join(root, 'dev/infiniband/rdma_cm'))) return undefined
  const devices = join(root, 'sys/class/infiniband')
  for (const name of list(devices)) {
    const at = (...parts: string[]) => join(devices, name, ...parts)
    if (!list(at('ports')).some((port) => read(at('ports', port, 'state')).endsWith('ACTIVE'))) continue
    // Only Soft-RoCE names a parent interface; a card lists its interfaces under its PCI device.
    const softRoce = existsSync(at('parent'))
    const host = (softRoce ? [read(at('parent'))] : list(at('device/net')))
      .flatMap((netdev) => interfaces[netdev] ?? [])
      .find(({ family, internal }) => family === 'IPv4' && !internal)?.address
    if (host) return { name, host, softRoce }
  }
  return undefined
}

function list(directory: string): string[] {
  return existsSync(directory) ? readdirSync(directory) : []
}

function read(file: string): string {
  return readFileSync(file, 'utf8').trim()
}
