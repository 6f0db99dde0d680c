import type { ContextHandle, DeviceAttributes } from './base/bindings.js'
import type { VerbsObject } from './lifetime.js'
import type { Context } from './types/objects.js'

/** A context as its children see it. */
export type ParentContext = Context & VerbsObject<ContextHandle>

/** Kept beside the contexts, where user code cannot reach them. */
export const attributesOfContexts = new WeakMap<ParentContext, DeviceAttributes>()

export function attributesOf(context: ParentContext): DeviceAttributes {
  return attributesOfContexts.get(context) as DeviceAttributes
}
