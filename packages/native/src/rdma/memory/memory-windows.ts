import { type LinkGrant, Queue } from '@rdma-rpc/core'
import { type QueuePairHandle, verbs, type WindowHandle } from '../../verbs/base/bindings.js'
import type { Registered } from './registration.js'
import type { WorkSlots } from './work-slots.js'

/** The most that mlx5 binds. No device reports its limit, and a failed bind ends the queue pair. */
export const maxWindowBytes = 2 ** 31
/** A key has eight bits that change, so one more bind would bring back a key that was revoked. */
const bindsPerWindow = 255
const maxIdleWindows = 64

/** A window's keys differ in their low eight bits only. */
const indexOf = (rkey: number): number => rkey >>> 8

interface MemoryWindow {
  readonly handle: WindowHandle
  binds: number
  isBinding: boolean
}

/** Grants as type 2 windows, which serve only this queue pair. Allocating one is slow, so they are reused. */
export class MemoryWindows {
  private readonly idle = new Queue<MemoryWindow>()
  /** Of the windows that were revoked by force, and whose peer may still try their keys. */
  private readonly forcedIndexes = new Set<number>()
  /** Windows that got such an index. They stay unbound, so that the device does not hand it out again. */
  private readonly placeholders: WindowHandle[] = []

  constructor(
    private readonly queuePair: QueuePairHandle,
    private readonly work: WorkSlots,
  ) {}

  /** Resolves once the bind is posted: whatever tells the peer of the key follows it in the same queue. */
  grant({ region, offset, release }: Registered, byteLength: number, access: number): Promise<LinkGrant> {
    return new Promise((resolve, reject) => {
      const bind = (slot: number): Promise<void> => {
        const window = this.take()
        try {
          const rkey = verbs().postBind(window.handle, slot, region.handle, offset, byteLength, access)
          let withdrawn: Promise<void> | undefined
          let isForced = false
          const withdraw = (peerStopped: boolean): Promise<void> => {
            if (withdrawn === undefined) {
              isForced = !peerStopped
              withdrawn = (isForced ? this.force(window, rkey) : this.invalidate(window, true)).then(release)
            } else if (isForced && peerStopped) {
              isForced = false
              this.forgive(rkey)
            }
            return withdrawn
          }
          resolve({ addr: region.addr + BigInt(offset), rkey, withdraw })
        } catch (thrown) {
          verbs().close(window.handle)
          throw thrown
        }
        window.isBinding = true
        return this.work.completion(slot, () => {
          window.isBinding = false
        })
      }
      this.work.withSlot(bind).catch(reject)
    })
  }

  private take(): MemoryWindow {
    for (let window = this.idle.shift(); window !== undefined; window = this.idle.shift()) {
      // A window closes with the region that it was last bound to.
      if (verbs().isOpen(window.handle)) return window
    }
    // It ends, since each index can be a placeholder's only once.
    for (;;) {
      const { handle, rkey } = verbs().createWindow(this.queuePair)
      if (!this.forcedIndexes.has(indexOf(rkey))) return { handle, binds: 0, isBinding: false }
      this.placeholders.push(handle)
    }
  }

  /** It deallocates, because an invalidation would wait in the send queue behind whatever the peer does not take. */
  private async force(window: MemoryWindow, rkey: number): Promise<void> {
    this.forcedIndexes.add(indexOf(rkey))
    if (window.isBinding) await this.invalidate(window, false)
    else verbs().close(window.handle)
  }

  /** The peer has promised, late, to stay away from that key. */
  private forgive(rkey: number): void {
    this.forcedIndexes.delete(indexOf(rkey))
    if (this.forcedIndexes.size === 0) for (const handle of this.placeholders.splice(0)) verbs().close(handle)
  }

  private async invalidate(window: MemoryWindow, mayReuse: boolean): Promise<void> {
    try {
      await this.work.withSlot((slot) => {
        verbs().postInvalidate(window.handle, slot)
        return this.work.completion(slot)
      })
      if (mayReuse && ++window.binds < bindsPerWindow && this.idle.length < maxIdleWindows)
        return this.idle.push(window)
    } catch {
      // Deallocating revokes it too, if the end of the queue pair has not.
    }
    verbs().close(window.handle)
  }
}
