import { type VerbsHandle, verbs } from './base/bindings.js'
import type { Resource } from './types/resource.js'
import type { Verb } from './verb.js'

export interface CloseHooks {
  /** The children are closed, and the native object is still open. */
  before?(): void
  after?(): void
}

/**
 * When a native object closes. The addon keeps any order safe by itself; this tree mirrors its own, so that waiters
 * and blocks learn of a close too. It never refers strongly to the public object, which can thus be collected.
 */
export class Lifetime<Handle extends VerbsHandle = VerbsHandle> {
  private readonly children = new Set<Lifetime>()
  private hooks: WeakRef<CloseHooks> | undefined
  isOpen = true

  /** `onGone` runs once the device has let go, also after a collection. It must not refer to the public object. */
  constructor(
    readonly handle: Handle,
    private readonly parents: readonly Lifetime[] = [],
    private readonly onGone?: () => void,
  ) {
    for (const parent of parents) parent.children.add(this)
  }

  /** They run only while something else keeps them alive. */
  setHooks(hooks: CloseHooks): void {
    this.hooks = new WeakRef(hooks)
  }

  close(): void {
    if (!this.isOpen) return
    this.isOpen = false
    for (const child of this.children) child.close()
    const hooks = this.hooks?.deref()
    hooks?.before?.()
    verbs().close(this.handle)
    for (const parent of this.parents) parent.children.delete(this)
    hooks?.after?.()
    this.onGone?.()
  }
}

const collected = new FinalizationRegistry<Lifetime>((lifetime) => lifetime.close())

export let lifetimeOf: <Handle extends VerbsHandle>(object: VerbsObject<Handle>) => Lifetime<Handle>

/** What user code holds of a native object. A subclass refers to the public objects of its parents. */
export abstract class VerbsObject<Handle extends VerbsHandle> implements Resource {
  readonly #lifetime: Lifetime<Handle>
  #hooks: CloseHooks | undefined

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

  /** The hooks may refer to this object. They do not run once it has been collected. */
  protected onClose(hooks: CloseHooks): void {
    this.#hooks = hooks
    this.#lifetime.setHooks(this.#hooks)
  }
}

/** Throws EBADF for an object that is closed. */
export function handleOf<Handle extends VerbsHandle>(object: VerbsObject<Handle>, verb: Verb): Handle {
  const { isOpen, handle } = lifetimeOf(object)
  if (isOpen) return handle
  throw verb.error('EBADF', `the ${object[Symbol.toStringTag]} is closed`, 'Create a new one')
}
