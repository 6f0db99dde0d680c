import type { ByteView } from './byte-view.js'
import { frameHeaderBytes } from './frame.js'
import { performance } from './timers.js'

/** Frames are counted as well as time, because an async handler does its work after the delivery has returned. */
const framesPerTurn = 192
const msPerTurn = 4

/**
 * How much one connection may deliver before the event loop gets a turn. One read can hold a hundred thousand calls,
 * and other connections must not wait for them all.
 */
export class TurnBudget {
  private frames = 0
  private spentMs = 0
  private chargedUpToMs = 0

  get isSpent(): boolean {
    return this.frames >= framesPerTurn || this.spentMs >= msPerTurn
  }

  startClock(): void {
    this.chargedUpToMs = performance.now()
  }

  /** Before the batch is delivered, while its memory is valid. */
  chargeFrames({ view }: ByteView, start: number, end: number): void {
    for (let at = start; at + frameHeaderBytes <= end; at += frameHeaderBytes + view.getUint32(at, true)) this.frames++
  }

  /** The time since the last charge, or since `startClock`. */
  chargeTime(): void {
    const now = performance.now()
    this.spentMs += now - this.chargedUpToMs
    this.chargedUpToMs = now
  }

  renew(): void {
    this.frames = 0
    this.spentMs = 0
  }
}
