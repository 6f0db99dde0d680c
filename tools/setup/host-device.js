import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { networkInterfaces } from 'node:os'
import { join } from 'node:path'

/**
 * The IP address of an RDMA device that this process can use, if there is one. RDMA_RPC_TEST_HOST overrides it.
 * @returns {string | undefined}
 */
export function hostDeviceAddress() {
  if (process.env.RDMA_RPC_TEST_HOST) return process.env.RDMA_RPC_TEST_HOST
  // A container sees the host's devices in sysfs, even when it is not given their device files.
  if (!existsSync('/dev/infiniband/rdma_cm')) return undefined
  const interfaces = networkInterfaces()
  return entriesOf('/sys/class/infiniband')
    .flatMap((device) => activeInterfacesOf(join('/sys/class/infiniband', device)))
    .flatMap((name) => interfaces[name] ?? [])
    .find(({ family, internal }) => family === 'IPv4' && !internal)?.address
}

/**
 * RoCE names its interfaces in the GID table; those of InfiniBand and iWARP sit on the same PCI function.
 * @param {string} device
 */
function activeInterfacesOf(device) {
  return entriesOf(join(device, 'ports'))
    .map((port) => join(device, 'ports', port))
    .filter((port) => textOf(join(port, 'state')).endsWith('ACTIVE'))
    .flatMap((port) => {
      const table = join(port, 'gid_attrs/ndevs')
      return [...entriesOf(table).map((gid) => textOf(join(table, gid))), ...entriesOf(join(device, 'device/net'))]
    })
}

/** @param {string} folder */
function entriesOf(folder) {
  return existsSync(folder) ? readdirSync(folder) : []
}

/** @param {string} file */
function textOf(file) {
  try {
    return readFileSync(file, 'utf8').trim()
  } catch {
    // Reading an unused entry of the GID table fails.
    return ''
  }
}
