import { randomUUID } from 'node:crypto'
import { rdmaOptionsOfRun } from './device.js'

/** The link that this run of the suite is about. */
export const link = process.env.RDMA_RPC_TEST_LINK ?? 'tcp'

/** RDMA cannot use the loopback address, so it gets the device's. */
export const host = link === 'rdma' ? process.env.RDMA_RPC_TEST_HOST : '127.0.0.1'

/** An address on this link that nothing listens on yet. */
export function freeAddress() {
  return link === 'shm' ? `shm://test-${randomUUID()}` : `${link}://${host}:0`
}

/** An endpoint's options, with what this run asks of the link and a logger that appends to `logs`. */
export function endpointOptions(options, logs) {
  const record = (level) => (fields, message) => {
    logs.push({ level, message, method: fields.method, error: fields.err?.message ?? fields.err })
  }
  const logger = { debug() {}, info() {}, warn: record('warn'), error: record('error') }
  const rdma = Object.keys(rdmaOptionsOfRun).length > 0 ? { ...rdmaOptionsOfRun, ...options?.rdma } : options?.rdma
  return { logger, ...options, ...(rdma && { rdma }) }
}

/** A guest runs JavaScript tens of times slower, so loops that only add volume are shorter on RDMA. */
export function scaled(count, onRdma = Math.ceil(count / 10)) {
  return link === 'rdma' ? onRdma : count
}
