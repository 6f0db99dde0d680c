import { totalmem } from 'node:os'
import {
  BlockPool,
  checkFlag,
  checkInteger,
  checkOptionNames,
  formatBytes,
  HeapMemory,
  invalid,
  type Logger,
  type PoolMemory,
  RpcError,
} from '@rdma-rpc/core'
import type { Pool } from '../api/pool.js'
import { guardLevel } from '../logging/guard.js'
import { loadNative } from '../support/native.js'

export interface PoolOptions {
  /** The pool's size. Memory becomes resident as it is touched, or all at once when a device registers it. */
  bytes: number
  /** Uses reserved huge pages if there are enough, else transparent ones if the system allows. Default false. */
  hugePages?: boolean
  /** Takes pages from this NUMA node for as long as it has any. Default: the thread's memory policy. */
  numaNode?: number
  /** Told of blocks that are collected without `release()`. Default: standard error. */
  logger?: Logger
}

/** One pool serves every connection and transport of its thread. Without the addon it serves tcp:// from the heap. */
export async function createPool(options: PoolOptions): Promise<Pool> {
  checkOptions(options)
  return new BlockPool(await createMemory(options), { warn: guardLevel(options.logger, 'warn') })
}

async function createMemory({ bytes, hugePages, numaNode }: PoolOptions): Promise<PoolMemory> {
  const native = await loadNative()
  const problem = native.addonProblem()
  if (problem === undefined) return native.createPoolSlab(bytes, { hugePages, numaNode })
  if (numaNode === undefined) return new HeapMemory(bytes)
  throw new RpcError('UNAVAILABLE', `Cannot place a pool on a NUMA node without the addon. ${problem.message}`)
}

function checkOptions(options: PoolOptions): void {
  if (typeof options !== 'object' || options === null) {
    throw invalid('createPool() takes options, as in createPool({ bytes: 1024 * 1024 }).')
  }
  checkOptionNames('createPool()', options, { bytes: true, hugePages: true, numaNode: true, logger: true })
  const { bytes, hugePages, numaNode, logger } = options
  checkInteger("A pool's bytes", bytes, 1)
  if (numaNode !== undefined) checkInteger("A pool's numaNode", numaNode, 0, 1023)
  if (hugePages !== undefined) checkFlag("A pool's hugePages", hugePages)
  if (logger !== undefined && typeof logger?.warn !== 'function') {
    throw invalid("A pool's logger must have a warn method, as a pino logger has.")
  }
  // The kernel would map it, and kill the process once it is filled.
  if (bytes > totalmem()) {
    throw new RpcError(
      'RESOURCE_EXHAUSTED',
      `Cannot create a pool of ${formatBytes(bytes)}: this machine has ${Math.floor(totalmem() / 2 ** 20)} MiB ` +
        'of memory. Create a smaller pool.',
    )
  }
}
