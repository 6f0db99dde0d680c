import { clearTimeout, type Frame, queueMicrotask, setTimeout } from '@rdma-rpc/core'
import type { PeerBindings } from '../calls/method-bindings.js'
import { Refusal } from '../calls/refusal.js'
import { itemOverheadBytes } from '../streams/send-window.js'
import { bindToContext } from '../support/callbacks.js'

/** How long a client has to add a service, from the first message that needs one. */
const graceMs = 5000

export interface EarlyOnewaysHost {
  readonly settings: { readonly streamWindowBytes: number }
  readonly endpoint: { readonly registry: { readonly watchers: Set<() => void> } }
  readonly bindings: PeerBindings
  onFault(thrown: unknown): void
}

/** Whether adding a service could still give the message a handler. */
function isEarly({ bindings }: EarlyOnewaysHost, { methodId }: Frame): boolean {
  const method = bindings.get(methodId)
  return method instanceof Refusal && method.error.code === 'UNIMPLEMENTED'
}

/**
 * Keeps the one-way messages that reach a client before it has added their service. They return no credit meanwhile,
 * so their window bounds them.
 */
export class EarlyOneways {
  private readonly frames: Frame[] = []
  private heldBytes = 0
  private timer: NodeJS.Timeout | undefined = undefined
  private isOver = false
  private readonly onServiceAdded: () => void

  /** Call it in the link's async context, in which the handlers will run. */
  constructor(
    private readonly host: EarlyOnewaysHost,
    private readonly deliver: (frame: Frame) => void,
  ) {
    const deliverServed = bindToContext(() => {
      this.deliverUpTo(this.frames.findLastIndex((frame) => !isEarly(host, frame)) + 1)
    })
    // No handler runs within `add`, and services that are added together all count.
    this.onServiceAdded = () => queueMicrotask(deliverServed)
  }

  /** Returns false if the message is to be read now. No message waits behind an earlier one, or overtakes it. */
  hold(frame: Frame): boolean {
    const { host, frames } = this
    if (this.isOver) return false
    if (!isEarly(host, frame) || this.heldBytes >= host.settings.streamWindowBytes) {
      this.deliverUpTo(frames.length)
      return false
    }
    frame.blocks?.claim()
    frames.push(frame.copy())
    this.heldBytes += costOf(frame)
    host.endpoint.registry.watchers.add(this.onServiceAdded)
    this.timer ??= setTimeout(() => this.close(), graceMs).unref()
    return true
  }

  /** Messages that still lack their service are refused now, and later ones at once. */
  close(): void {
    this.isOver = true
    clearTimeout(this.timer)
    this.host.endpoint.registry.watchers.delete(this.onServiceAdded)
    this.deliverUpTo(this.frames.length)
  }

  private deliverUpTo(count: number): void {
    // A handler may close the connection, which delivers the rest.
    for (let left = count; left > 0 && this.frames.length > 0; left--) {
      const frame = this.frames.shift() as Frame
      const { blocks } = frame
      this.heldBytes -= costOf(frame)
      if (blocks !== undefined) blocks.isClaimed = false
      try {
        this.deliver(frame)
      } catch (thrown) {
        this.host.onFault(thrown)
      }
      if (blocks?.isClaimed === false) blocks.release()
    }
  }
}

function costOf({ byteLength }: Frame): number {
  return byteLength + itemOverheadBytes
}
