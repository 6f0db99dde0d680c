import { maxHashedLength } from './limits.js'

const lastIndex = 2 ** 32 - 2

/** Fills an object whose keys a peer chooses, at a cost that does not depend on what they say. */
export class RecordBuilder {
  private size = 0
  private isSparse = false

  constructor(readonly record: Record<string, unknown> = {}) {}

  set(key: string, value: unknown): void {
    if (startsWithDigit(key) && !this.isSparse && Number(key) > 2 * this.size + 4) this.makeSparse()
    this.size++
    setOwn(this.record, key, value)
  }

  // V8 gives the key "1023" a dense array of over a thousand slots, unless the object has once had an index this high.
  private makeSparse(): void {
    this.record[lastIndex] = undefined
    delete this.record[lastIndex]
    this.isSparse = true
  }
}

export function recordOf(
  keys: readonly string[],
  values: readonly unknown[],
  count = keys.length,
): Record<string, unknown> {
  const builder = new RecordBuilder()
  for (let index = 0; index < count; index++) builder.set(keys[index] as string, values[index])
  return builder.record
}

/** Whether a plain assignment will do for the key. */
export function isOrdinaryKey(key: string): boolean {
  return key.length <= maxHashedLength && !startsWithDigit(key) && !(key in Object.prototype)
}

export function startsWithDigit(key: string): boolean {
  return key.length > 0 && (key.charCodeAt(0) - 0x30) >>> 0 < 10
}

/** As an assignment, but `__proto__` stays data, and so does `toString` where Object.prototype is frozen. */
function setOwn(record: Record<string, unknown>, key: string, value: unknown): void {
  if (key === '__proto__') define(record, key, value)
  else {
    try {
      record[key] = value
    } catch {
      define(record, key, value)
    }
  }
}

function define(record: object, key: string, value: unknown): void {
  Object.defineProperty(record, key, { value, enumerable: true, writable: true, configurable: true })
}
