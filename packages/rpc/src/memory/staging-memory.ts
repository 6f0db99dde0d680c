// The registered memory through which large messages travel on RDMA. A connection has an area for each direction only
// while it is busy, and all connections of a thread share one allowance.
import { clearInterval, type Hold, holdSpan, type Logger, performance, setInterval } from '@rdma-rpc/core'
import type { Pool } from '../api/pool.js'
import { lockableBytes } from '../support/native.js'
import { createPool } from './create-pool.js'

export const areaBytes = 1024 * 1024
/** A staged message costs a write and two frames, which on Soft-RoCE pays from about here on. */
export const leastStagedBytes = 48 * 1024

const mostAreas = 32
/** The program's own pools and connections come first. */
const shareOfLockable = 1 / 4
const idleCheckMs = 1000
/** Without an area a burst begins in SENDs, so one is kept through a pause, unless others may be waiting for it. */
const idleChecksWithoutShortage = 8
const retryMs = 30_000

let openAreas = 0
let allowedAreas: number | undefined
let retryAt = 0
let hasWarned = false

export class StagingArea {
  /** Set it at each use. An area is given up once it has stayed unset for a while. */
  wasUsed = true
  readonly bytes: Uint8Array
  private readonly timer: NodeJS.Timeout

  private constructor(
    private readonly pool: Pool,
    readonly hold: Hold,
    onIdle: () => void,
  ) {
    this.bytes = hold.extent.bytes()
    let idleChecks = 0
    this.timer = setInterval(() => {
      idleChecks = this.wasUsed ? 0 : idleChecks + 1
      this.wasUsed = false
      if (idleChecks >= (openAreas === allowedAreas ? 1 : idleChecksWithoutShortage)) onIdle()
    }, idleCheckMs).unref()
  }

  /** Its memory is new, so it holds nothing of another peer's. Returns nothing at once if there is none to be had. */
  static open(logger: Logger, onIdle: () => void): Promise<StagingArea | undefined> | undefined {
    allowedAreas ??= Math.min(mostAreas, Math.floor((lockableBytes() * shareOfLockable) / areaBytes))
    if (openAreas >= allowedAreas && allowedAreas < mostAreas) warnOnce(logger, undefined)
    if (openAreas >= allowedAreas || performance.now() < retryAt) return undefined
    openAreas++
    return StagingArea.create(onIdle).catch((err) => {
      openAreas--
      return pauseStaging(logger, err)
    })
  }

  private static async create(onIdle: () => void): Promise<StagingArea> {
    const pool = await createPool({ bytes: areaBytes })
    return new StagingArea(pool, holdSpan(await pool.alloc(areaBytes), 'A staging area'), onIdle)
  }

  /** The memory goes once the hold has ended too. */
  async close(): Promise<void> {
    clearInterval(this.timer)
    await this.pool.close()
    openAreas--
  }
}

/** For a failure to create or register an area. */
export function pauseStaging(logger: Logger, err: unknown): undefined {
  retryAt = performance.now() + retryMs
  warnOnce(logger, err)
  return undefined
}

function warnOnce(logger: Logger, err: unknown): void {
  if (hasWarned) return
  hasWarned = true
  logger.warn(
    err === undefined ? {} : { err },
    'Locked memory is short, so some large values travel in SENDs, which is slower. Raise the limit with `ulimit -l`.',
  )
}
