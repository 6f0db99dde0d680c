import { channel } from 'node:diagnostics_channel'
import { performance } from '@rdma-rpc/core'
import type { Middleware } from '../api/calls.js'

const callStart = channel('rdma-rpc:call:start')
const callEnd = channel('rdma-rpc:call:end')

export function callsAreObserved(): boolean {
  return callStart.hasSubscribers || callEnd.hasSubscribers
}

export const publishCall: Middleware = async (call, next) => {
  const startedAt = performance.now()
  let error: unknown
  callStart.publish({ call })
  try {
    await next()
  } catch (thrown) {
    error = thrown
    throw thrown
  } finally {
    callEnd.publish({ call, error, durationMs: performance.now() - startedAt })
  }
}
