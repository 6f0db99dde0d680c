import { readdirSync, readFileSync } from 'node:fs'
import { BlockPool, holdSpan, parseAddress } from '@rdma-rpc/core'
import { createPoolSlab, dialRdma, listenRdma } from '@rdma-rpc/native'

export const host = process.env.RDMA_RPC_TEST_HOST
const quiet = { debug() {}, info() {}, warn() {}, error() {} }

/** For the link contract's harness. `dialler` and `listener` replace the link options of one end. */
export function rdmaSubject(dialler = {}, listener = dialler) {
  return {
    listen: (options) => listenRdma({ host, port: 0 }, { ...options, ...listener }),
    dial: (address, options) => dialRdma(parseAddress(address), { ...options, ...dialler }),
    createPool: (bytes) => new BlockPool(createPoolSlab(bytes), quiet),
    holdSpan,
  }
}

export const countDescriptors = () => readdirSync('/proc/self/fd').length
export const pinnedKiB = () => Number(/VmPin:\s+(\d+)/.exec(readFileSync('/proc/self/status', 'utf8'))[1])
