import { readFileSync } from 'node:fs'
import { type Code, formatBytes, messageOf, RpcError } from '@rdma-rpc/core'
import { isSystemError } from '../../addon.js'

/** The verbs that pin memory: a card's queues count against the limit as registrations do. */
const pinningVerbs = ['ibv_reg_mr', 'ibv_create_cq', 'ibv_create_srq', 'rdma_create_qp']

export const noRcRemedy = 'AWS EFA is such a device. Use tcp:// or auto://, or an InfiniBand, RoCE or iWARP device'
export const newerLibraries = "Broadcom's P7 needs version 50, and Azure's MANA 53"

/** `Infinity` without a limit, or where it cannot be read. */
export function lockedMemoryLimit(): number {
  try {
    return Number(/^Max locked memory\s+(\d+)/m.exec(readFileSync('/proc/self/limits', 'utf8'))?.[1] ?? Infinity)
  } catch {
    return Infinity
  }
}

/** Gives a failed verb its cause and remedy. `doing` is as in `Cannot register 1 MiB on mlx5_0`. */
export function explain(thrown: unknown, doing: string): RpcError {
  if (thrown instanceof RpcError) return thrown
  const [code, why, remedy] = diagnose(thrown)
  const message = why === undefined ? messageOf(thrown) : `${why} (${messageOf(thrown)}). ${remedy}`
  return new RpcError(code, `${doing}: ${message}.`, { cause: thrown })
}

function diagnose(thrown: unknown): [code: Code, why?: string, remedy?: string] {
  if (!isSystemError(thrown)) return ['INTERNAL']
  const { code, syscall } = thrown
  if (code === 'EMFILE' || code === 'ENFILE') {
    return ['RESOURCE_EXHAUSTED', 'too many files are open', 'Raise the limit with `ulimit -n`']
  }
  if (syscall === 'dlopen' || syscall === 'dlsym') {
    const remedy = 'Install it (on Debian: libibverbs1, librdmacm1 and ibverbs-providers), or use shm:// or tcp://'
    return ['UNAVAILABLE', 'rdma-core cannot be loaded', remedy]
  }
  if (syscall === 'rdma_create_event_channel' || syscall === 'rdma_get_devices') {
    const remedy = 'Load the rdma_ucm module, and give this user or container access to /dev/infiniband'
    return ['UNAVAILABLE', 'the device or the connection manager cannot be opened', remedy]
  }
  if (syscall === 'rdma_create_qp' && (code === 'ENOTSUP' || code === 'ENOSYS')) {
    return [
      'UNAVAILABLE',
      'the device has no reliable connected (RC) queue pairs',
      `${noRcRemedy}. Or its provider is too old: ${newerLibraries}`,
    ]
  }
  const limit = lockedMemoryLimit()
  if (pinningVerbs.includes(syscall) && (code === 'ENOMEM' || code === 'EPERM') && limit !== Infinity) {
    const remedy = 'Raise it with `ulimit -l`, or give the container the IPC_LOCK capability'
    return ['RESOURCE_EXHAUSTED', `the locked-memory limit is ${formatBytes(limit)}`, remedy]
  }
  if (code === 'ENOMEM') {
    const remedy = 'Use fewer connections, grants or pools, or smaller ones'
    return ['RESOURCE_EXHAUSTED', 'the device or the host is out of memory', remedy]
  }
  return ['UNAVAILABLE']
}
