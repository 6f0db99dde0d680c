import { clearInterval, setInterval } from '@rdma-rpc/core'

/** Something that holds memory which it should give back once that lies unused. */
export interface Sweepable {
  /** Returns whether it wants to be called again. */
  sweep(): boolean
}

const sweepMs = 1000
const waiting = new Set<Sweepable>()
let timer: NodeJS.Timeout | undefined

/** One timer serves the thread. It runs only while something waits, and never keeps the process alive. */
export function sweepLater(item: Sweepable): void {
  waiting.add(item)
  timer ??= setInterval(sweepAll, sweepMs).unref()
}

function sweepAll(): void {
  for (const item of [...waiting]) if (!item.sweep()) waiting.delete(item)
  if (waiting.size > 0) return
  clearInterval(timer)
  timer = undefined
}
