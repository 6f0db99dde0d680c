import type { IdAttributes } from './base/bindings.js'
import type { VerbsContext } from './context.js'
import { devices } from './device.js'
import { lifetimeOf } from './lifetime.js'

/** The ids of one channel, by the serials that its events name, and the contexts that they share. */
export class ChannelIds<Id extends object> {
  private readonly all = new Map<number, WeakRef<Id>>()
  private readonly contexts = new Map<number, VerbsContext>()
  /** Those that listen, are connected or await an event. The event will bring them back, so they must survive. */
  readonly active = new Set<Id>()

  add(serial: number, id: Id): void {
    this.all.set(serial, new WeakRef(id))
  }

  /** Forgets an id. It is bound to the map alone, so that it keeps no active id from the collector. */
  removalOf(serial: number): () => void {
    return this.all.delete.bind(this.all, serial)
  }

  find(serial: number): Id | undefined {
    return this.all.get(serial)?.deref()
  }

  /** Undefined once the device has been removed. */
  contextOf({ name, key }: NonNullable<IdAttributes['device']>): VerbsContext | undefined {
    const known = this.contexts.get(key)
    if (known !== undefined && lifetimeOf(known).isOpen) return known
    const context = devices()
      .find((device) => device.name === name)
      ?.open() as VerbsContext | undefined
    if (context !== undefined) this.contexts.set(key, context)
    return context
  }
}
