import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { BlockPool, holdSpan, parseAddress } from '@rdma-rpc/core'
import { createPoolSlab, dialRdma, listenRdma } from '@rdma-rpc/native'
import { rdmaOptionsOfRun } from '../../../../test/support/device.js'

export * from '../../../core/src/link-contract/index.fixture.js'

export const host = process.env.RDMA_RPC_TEST_HOST
const quiet = { debug() {}, info() {}, warn() {}, error() {} }

const withOptions = (options, own) => ({ ...options, ...own, rdma: { ...rdmaOptionsOfRun, ...own.rdma } })

/** For the link contract's harness. `dialler` and `listener` replace the link options of one end. */
export function rdmaSubject(dialler = {}, listener = dialler) {
  return {
    listen: (options) => listenRdma({ host, port: 0 }, withOptions(options, listener)),
    dial: (address, options) => dialRdma(parseAddress(address), withOptions(options, dialler)),
    createPool: (bytes) => new BlockPool(createPoolSlab(bytes), quiet),
    holdSpan,
  }
}

export const countDescriptors = () => readdirSync('/proc/self/fd').length
export const pinnedKiB = () => Number(/VmPin:\s+(\d+)/.exec(readFileSync('/proc/self/status', 'utf8'))[1])

/** Receiver-not-ready errors of every port, under the names that rxe and mlx5 give them. */
export function countNotReady() {
  const names = ['rcvd_rnr_err', 'send_rnr_err', 'retry_rnr_exceeded_err', 'out_of_buffer', 'rnr_nak_retry_err']
  const within = (folder) => readdirSync(folder).map((name) => `${folder}/${name}`)
  const ports = within('/sys/class/infiniband').flatMap((device) => within(`${device}/ports`))
  const files = ports.flatMap((port) => names.map((name) => `${port}/hw_counters/${name}`)).filter(existsSync)
  // The kernel answers from a cache for 10 ms, which is shorter than anything that is measured here.
  return files.reduce((sum, file) => sum + Number(readFileSync(file, 'utf8')), 0)
}
