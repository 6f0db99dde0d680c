import { sweepLater } from '../optional-pins.js'

/** A registration that nothing uses, and that is kept in case it is wanted again. */
export interface IdleRegion {
  readonly byteLength: number
  deregister(): Promise<void>
}

const mostIdleBytes = 256 * 1024 * 1024
/** A card has a limited number of regions too. */
const mostIdleRegions = 4096
const sweepsBeforeEviction = 3

/** Maps each idle region to the sweeps that it has seen. The least recently used comes first. */
const idle = new Map<IdleRegion, number>()
let idleBytes = 0

const sweeper = {
  sweep(isShort: boolean): boolean {
    for (const [region, sweeps] of idle) {
      if (!isShort && sweeps + 1 < sweepsBeforeEviction) idle.set(region, sweeps + 1)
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

/** Marks the region as in use again, if it was idle. */
export function takeIdle(region: IdleRegion): void {
  if (idle.delete(region)) idleBytes -= region.byteLength
}

function evict(region: IdleRegion): void {
  takeIdle(region)
  void region.deregister()
}
