import { isSystemError } from '../../addon.js'
import { sweepLater } from '../sweeper.js'

/** A registration that nothing uses, and that is kept in case it is wanted again. */
export interface IdleRegion {
  readonly byteLength: number
  deregister(): Promise<void>
}

const mostIdleBytes = 256 * 1024 * 1024
/** A card has a limited number of regions too. */
const mostIdleRegions = 4096
const sweepsBeforeEviction = 3
const mostAttempts = 8

/** With the sweeps that each has seen. The least recently used is the first. */
const idle = new Map<IdleRegion, number>()
let idleBytes = 0
const evicting = new Set<Promise<void>>()
let evicted = 0

const sweeper = {
  sweep(): boolean {
    for (const [region, sweeps] of idle) {
      if (sweeps + 1 < sweepsBeforeEviction) idle.set(region, sweeps + 1)
      else evict(region)
    }
    return idle.size > 0
  },
}

export function keepIdle(region: IdleRegion): void {
  idle.set(region, 0)
  idleBytes += region.byteLength
  for (const oldest of idle.keys()) {
    if (idleBytes <= mostIdleBytes && idle.size <= mostIdleRegions) break
    evict(oldest)
  }
  sweepLater(sweeper)
}

/** For one that is in use again. Returns whether it was idle. */
export function takeIdle(region: IdleRegion): boolean {
  const wasIdle = idle.delete(region)
  if (wasIdle) idleBytes -= region.byteLength
  return wasIdle
}

/** Does nothing to one that is in use. */
export function evict(region: IdleRegion): void {
  if (!takeIdle(region)) return
  const eviction = region.deregister().then(() => {
    evicting.delete(eviction)
    evicted++
  })
  evicting.add(eviction)
}

/** Runs a step that pins memory. Idle regions never make it fail: at the limit they go, and it is tried again. */
export async function withLockedMemory<T>(pin: () => T | Promise<T>): Promise<T> {
  for (let attempt = 1; ; attempt++) {
    const evictedBefore = evicted
    try {
      return await pin()
    } catch (thrown) {
      if (!isAtLimit(thrown) || attempt === mostAttempts) throw thrown
      for (const region of idle.keys()) evict(region)
      await Promise.all(evicting)
      if (evicted === evictedBefore) throw thrown
    }
  }
}

function isAtLimit(thrown: unknown): boolean {
  return isSystemError(thrown) && (thrown.code === 'ENOMEM' || thrown.code === 'EPERM')
}
