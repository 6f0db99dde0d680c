import { type LinkGrant, Queue } from '@rdma-rpc/core'
import { type QueuePairHandle, verbs, type WindowHandle } from '../../verbs/base/bindings.js'
import type { Registered } from './registration.js'
import type { WorkSlots } from './work-slots.js'

/** The most that mlx5 binds. No device reports its limit, and a failed bind ends the queue pair. */
export const maxWindowBytes = 2 ** 31
/** A key has eight bits that change, so one more bind would bring back a key that was revoked. */
const bindsPerWindow = 255
const maxIdleWindows = 64

interface Window {
  readonly handle: WindowHandle
  binds: number
  isBinding: boolean
}

/** Grants as type 2 windows, which serve only this queue pair. Allocating one is slow, so they are reused. */
export class Windows {
  private readonly idle = new Queue<Window>()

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
          const withdraw = (peerStopped: boolean): Promise<void> =>
            (withdrawn ??= this.revoke(window, peerStopped).then(release))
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

  private take(): Window {
    for (let window = this.idle.shift(); window !== undefined; window = this.idle.shift()) {
      // A window closes with the region that it was last bound to.
      if (verbs().isOpen(window.handle)) return window
    }
    return { handle: verbs().createWindow(this.queuePair), binds: 0, isBinding: false }
  }

  /** Force deallocates, because an invalidation would wait in the send queue behind whatever the peer does not take. */
  private async revoke(window: Window, peerStopped: boolean): Promise<void> {
    if (peerStopped || window.isBinding) await this.invalidate(window)
    else verbs().close(window.handle)
  }

  private async invalidate(window: Window): Promise<void> {
    try {
      await this.work.withSlot((slot) => {
        verbs().postInvalidate(window.handle, slot)
        return this.work.completion(slot)
      })
      if (++window.binds < bindsPerWindow && this.idle.length < maxIdleWindows) return this.idle.push(window)
    } catch {
      // Deallocating revokes it too, if the end of the queue pair has not.
    }
    verbs().close(window.handle)
  }
}
