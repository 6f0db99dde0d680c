import { AccessFlag } from './base/bindings.js'
import type { MemoryAccess } from './types/objects.js'
import type { Verb } from './verb.js'

export type Rights = Readonly<Required<MemoryAccess>>

const names = Object.keys(AccessFlag) as (keyof Rights)[]

/** A misspelt right is refused here, since later it would cost the connection. */
export function checkAccess(verb: Verb, access: MemoryAccess): Rights {
  const unknown = Object.keys(verb.object('the access', access)).find((name) => !Object.hasOwn(AccessFlag, name))
  if (unknown !== undefined) {
    throw verb.error('EINVAL', `there is no right named ${JSON.stringify(unknown)}`, `Use ${names.join(', ')}`)
  }
  return Object.freeze(Object.fromEntries(names.map((name) => [name, verb.flag(name, access[name])]))) as Rights
}

/** As `ibv_access_flags`. */
export function flagsOf(rights: Rights): number {
  return names.reduce((flags, name) => (rights[name] ? flags | AccessFlag[name] : flags), 0)
}
