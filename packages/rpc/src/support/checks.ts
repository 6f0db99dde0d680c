import { invalid, longestTimerMs } from '@rdma-rpc/core'

/** A duration that a timer can hold. */
export function checkMs(name: string, value: unknown, min = 1): number {
  if (typeof value === 'number' && value >= min && value <= longestTimerMs) return value
  throw invalid(`${name} must be a number of milliseconds from ${min} to ${longestTimerMs}.`)
}

export function checkChoice<const T extends string>(name: string, value: unknown, choices: readonly T[]): T {
  if (choices.includes(value as T)) return value as T
  throw invalid(`${name} must be one of ${choices.map((choice) => `'${choice}'`).join(', ')}.`)
}
