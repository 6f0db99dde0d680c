import { AsyncResource } from 'node:async_hooks'
import { clearTimeout, performance, setTimeout } from './timers.js'

/** Node fires a longer timer at once. */
export const longestTimerMs = 2 ** 31 - 1

/** The timer serves everyone, so it must not carry the async context of whoever happens to start it. */
const neutralContext = new AsyncResource('rdma-rpc.deadlines')

export interface Expiring {
  /** On the clock of `performance.now()`. It must not change while it is watched. */
  readonly deadline: number
  /** Starts as -1, which means unwatched. From 0 up it is a place in the heap, and from -2 down in the recent ones. */
  watchIndex: number
  expire(): void
}

/**
 * All deadlines of a thread stand under one timer, which is set anew only for an earlier one. Most are unwatched long
 * before it fires, so they wait unsorted in `recent`, and only then enter the heap.
 */
const recent: Expiring[] = []
const heap: Expiring[] = []
let timer: NodeJS.Timeout | undefined
let timerDueAt = Infinity

/** The process stays alive while any deadline is watched. */
export function watchDeadline(entry: Expiring): void {
  entry.watchIndex = -1 - recent.push(entry)
  if (entry.deadline < timerDueAt) setTimer(entry.deadline)
  else if (recent.length + heap.length === 1) timer?.ref()
}

export function unwatchDeadline(entry: Expiring): void {
  const index = entry.watchIndex
  if (index === -1) return
  if (index < 0) removeRecent(index)
  else removeFromHeap(index)
  entry.watchIndex = -1
  if (recent.length + heap.length === 0) timer?.unref()
}

function removeRecent(watchIndex: number): void {
  const last = recent.pop() as Expiring
  if (last.watchIndex === watchIndex) return
  recent[-2 - watchIndex] = last
  last.watchIndex = watchIndex
}

function removeFromHeap(index: number): void {
  const last = heap.pop() as Expiring
  if (last.watchIndex !== index) siftUp(last, siftHoleDown(index, last.deadline))
}

function setTimer(dueAt: number): void {
  clearTimeout(timer)
  const waitMs = Math.min(Math.ceil(dueAt - performance.now()), longestTimerMs)
  timerDueAt = dueAt
  timer = neutralContext.runInAsyncScope(() => setTimeout(expireDue, Math.max(1, waitMs)))
}

function expireDue(): void {
  const now = performance.now()
  timer = undefined
  // An entry that is watched meanwhile sets the timer itself.
  timerDueAt = Infinity
  for (const entry of recent.splice(0)) siftUp(entry, heap.length)
  try {
    for (let first = heap[0]; first !== undefined && first.deadline <= now; first = heap[0]) {
      unwatchDeadline(first)
      first.expire()
    }
  } finally {
    if (heap[0] !== undefined && heap[0].deadline < timerDueAt) setTimer(heap[0].deadline)
  }
}

function place(entry: Expiring, index: number): void {
  heap[index] = entry
  entry.watchIndex = index
}

function siftUp(entry: Expiring, start: number): void {
  let index = start
  while (index > 0) {
    const parent = heap[(index - 1) >> 1] as Expiring
    if (parent.deadline <= entry.deadline) break
    place(parent, index)
    index = (index - 1) >> 1
  }
  place(entry, index)
}

/** Returns where the hole is once no child is due before `deadline`. */
function siftHoleDown(start: number, deadline: number): number {
  let hole = start
  for (let index = 2 * hole + 1; index < heap.length; index = 2 * hole + 1) {
    let child = heap[index] as Expiring
    if (index + 1 < heap.length && (heap[index + 1] as Expiring).deadline < child.deadline) {
      child = heap[++index] as Expiring
    }
    if (child.deadline >= deadline) break
    place(child, hole)
    hole = index
  }
  return hole
}
