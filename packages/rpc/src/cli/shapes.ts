// Checks of what a server has sent, since `value()` validates nothing.
import { isRecord } from '@rdma-rpc/core'

export type Check = (candidate: unknown) => boolean

export const isText: Check = (candidate) => typeof candidate === 'string'
export const isNumber: Check = (candidate) => Number.isFinite(candidate)

export function optional(check: Check): Check {
  return (candidate) => candidate === undefined || check(candidate)
}

export function listOf(check: Check): Check {
  return (candidate) => Array.isArray(candidate) && candidate.every(check)
}

export function recordOf(checks: Record<string, Check>): Check {
  return (candidate) => isRecord(candidate) && Object.entries(checks).every(([key, check]) => check(candidate[key]))
}
