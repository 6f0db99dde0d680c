import { type VerbsHandle, verbs } from './base/bindings.js'
import type { Resource } from './types/resource.js'
import type { Verb } from './verb.js'

const openBySerial = new Map<number, Lifetime>()

/**
 * Tells waiters and blocks when a native object has closed. The addon alone knows which objects close with which, and
 * in what order. A lifetime never refers strongly to the public object, which can thus be collected.
 */
export class Lifetime<Handle extends VerbsHandle = VerbsHandle> {
  isOpen: boolean
  private listener: WeakRef<() => void> | undefined = undefined

  /** `onGone` runs once the device has let go, also after a collection. It must not refer to the public object. */
  constructor(
    readonly handle: Handle,
    private readonly onGone?: () => void,
  ) {
    // One that was made on the thread pool may have closed with its parent since.
    this.isOpen = verbs().isOpen(handle)
    if (this.isOpen) openBySerial.set(verbs().serialOf(handle), this)
  }

  /** It runs only while something else keeps it alive. */
  setListener(onClosed: () => void): void {
    this.listener = new WeakRef(onClosed)
  }

  close(): void {
    const closed: Lifetime[] = []
    for (const serial of verbs().close(this.handle)) {
      const lifetime = openBySerial.get(serial)
      if (lifetime === undefined) continue
      openBySerial.delete(serial)
      lifetime.isOpen = false
      closed.push(lifetime)
    }
    for (const lifetime of closed) lifetime.notify()
  }

  private notify(): void {
    this.listener?.deref()?.()
    this.onGone?.()
  }
}

const collected = new FinalizationRegistry<Lifetime>((lifetime) => lifetime.close())

export let lifetimeOf: <Handle extends VerbsHandle>(object: VerbsObject<Handle>) => Lifetime<Handle>

/** What user code holds of a native object. A subclass refers to the public objects of its parents. */
export abstract class VerbsObject<Handle extends VerbsHandle> implements Resource {
  readonly #lifetime: Lifetime<Handle>
  #onClosed: (() => void) | undefined

  constructor(lifetime: Lifetime<Handle>) {
    this.#lifetime = lifetime
    collected.register(this, lifetime)
  }

  // Not a member, which user code could reach.
  static {
    lifetimeOf = (object) => object.#lifetime
  }

  /** The name of its public type. */
  abstract get [Symbol.toStringTag](): string

  close(): void {
    this.#lifetime.close()
  }

  [Symbol.dispose](): void {
    this.close()
  }

  /** The listener may refer to this object. It does not run once the object has been collected. */
  protected onClose(listener: () => void): void {
    this.#onClosed = listener
    this.#lifetime.setListener(this.#onClosed)
  }
}

/** Throws EBADF for an object that is closed. */
export function handleOf<Handle extends VerbsHandle>(object: VerbsObject<Handle>, verb: Verb): Handle {
  const { isOpen, handle } = lifetimeOf(object)
  if (isOpen) return handle
  throw verb.error('EBADF', `the ${object[Symbol.toStringTag]} is closed`, 'Create a new one')
}
