import type { Logger } from '@rdma-rpc/core'

export type LogMethod = Logger['warn']

const periodMs = 10_000
const maxLinesOfOneKind = 100
const maxLines = 1000

/**
 * Passes on a bounded number of lines in each period, and then says how many it left out. Lines are counted by message
 * and method, so that a flood of one kind hides no other.
 */
export function limitRate(log: LogMethod): LogMethod {
  let passedByKind: Map<string, number> | undefined
  let passed = 0
  let periodEndsAt = 0
  let leftOut = 0

  function reportLeftOut(example: string): void {
    const fields = { count: leftOut, example }
    leftOut = 0
    log(fields, 'Repeated log lines were left out.')
  }

  return (fields: { method?: unknown }, message) => {
    const now = performance.now()
    if (passedByKind === undefined || now >= periodEndsAt) {
      periodEndsAt = now + periodMs
      passedByKind = new Map()
      passed = 0
    }
    const kind = `${message} ${fields.method}`
    const passedOfKind = passedByKind.get(kind) ?? 0
    if (passed < maxLines && passedOfKind < maxLinesOfOneKind) {
      passed++
      passedByKind.set(kind, passedOfKind + 1)
      log(fields, message)
    } else if (leftOut++ === 0) {
      setTimeout(reportLeftOut, periodEndsAt - now, message).unref()
    }
  }
}
