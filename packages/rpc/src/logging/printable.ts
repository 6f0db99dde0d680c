// A peer's text can be anywhere in a log line: in an error's message, its stack, its cause or its data. Many loggers
// print strings as they are, and JSON leaves C1 controls and direction overrides alone.
import { isRecord, RpcError } from '@rdma-rpc/core'

const maxStringLength = 8192
const maxTotalLength = 32_768
const maxValues = 256
const maxDepth = 8
const maxBinaryBytes = 256
const leftOut = '[left out]'

const unprintable = /[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu

function escapeCharacter(character: string): string {
  return character === '\n' ? '\\n' : `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`
}

/** One line of bounded length, with an escape for each character that a terminal would act on. */
export function printableText(text: string, maxLength = maxStringLength): string {
  const start = text.slice(0, maxLength).replace(unprintable, escapeCharacter)
  if (text.length <= maxLength && start.length <= maxLength) return start
  return `${start.slice(0, maxLength).replace(/\p{Cs}$/u, '')}… (${text.length} characters)`
}

/** The fields of a log line, with printable text and of bounded size. What needs no change keeps its identity. */
export function printableFields(fields: object): object {
  return new Copier().properties(fields, Object.keys(fields), 0, () => ({}))
}

/** Copies a value only as far as something in it has to change, within one budget for the whole. */
class Copier {
  private lengthLeft = maxTotalLength
  private valuesLeft = maxValues

  /** Getters are not run. A copy leaves them out. */
  properties(
    source: object,
    keys: readonly string[],
    depth: number,
    createCopy: () => object,
    mustCopy = false,
  ): object {
    const copied: [string, PropertyDescriptor][] = []
    let hasChanged = mustCopy
    for (const key of keys) {
      const property = Object.getOwnPropertyDescriptor(source, key)
      if (property === undefined || !('value' in property)) continue
      const isLast = this.valuesLeft <= 0
      const [newKey, value] = [this.text(key), this.value(property.value, depth + 1)]
      hasChanged ||= newKey !== key || !Object.is(value, property.value) || isLast
      copied.push([newKey, { ...property, value, writable: true, configurable: true }])
      if (isLast) break
    }
    return hasChanged ? Object.defineProperties(createCopy(), Object.fromEntries(copied)) : source
  }

  private value(value: unknown, depth: number): unknown {
    if (this.valuesLeft-- <= 0) return leftOut
    if (typeof value === 'string') return this.text(value)
    if (typeof value !== 'object' || value === null) return value
    if (depth > maxDepth) return leftOut
    try {
      return this.object(value, depth)
    } catch {
      // User code threw it, and it is a proxy or has a message that cannot be read.
      return leftOut
    }
  }

  /** An instance of any other class is the user's own: no peer can send one. */
  private object(value: object, depth: number): unknown {
    if (value instanceof Error) return this.error(value, depth)
    if (ArrayBuffer.isView(value) || value instanceof ArrayBuffer) {
      return value.byteLength > maxBinaryBytes ? `[${value.byteLength} bytes]` : value
    }
    if (Array.isArray(value) || value instanceof Set || value instanceof Map) return this.items(value, depth)
    return isRecord(value) ? this.properties(value, Object.keys(value), depth, () => ({})) : value
  }

  private items(source: Iterable<unknown>, depth: number): unknown {
    const copy: unknown[] = []
    let hasChanged = false
    for (const item of source) {
      if (this.valuesLeft <= 0) return [...copy, leftOut]
      copy.push(this.value(item, depth + 1))
      hasChanged ||= !Object.is(copy.at(-1), item)
    }
    return hasChanged ? copy : source
  }

  private error(source: Error, depth: number): object {
    const original = { name: String(source.name), message: String(source.message), stack: String(source.stack ?? '') }
    const [name, message] = [this.text(original.name), this.text(original.message)]
    // Only the line breaks outside the message are the stack's own.
    const lines = original.stack.replace(original.message, () => message).split('\n', maxValues)
    const stack = this.lines(lines)

    const createCopy = (): object => {
      const copy = Object.setPrototypeOf(new Error(message), (source instanceof RpcError ? RpcError : Error).prototype)
      return Object.defineProperty(Object.assign(copy, { stack }), 'name', { value: name, configurable: true })
    }
    const keys = Object.getOwnPropertyNames(source).filter((key) => !Object.hasOwn(original, key))
    const isTextIntact = name === original.name && message === original.message && stack === original.stack
    return this.properties(source, keys, depth, createCopy, !isTextIntact)
  }

  private lines(lines: readonly string[]): string {
    const kept: string[] = []
    for (const line of lines) if (this.lengthLeft > 0) kept.push(this.text(line))
    return kept.join('\n')
  }

  /** However much is spent, short strings such as keys and codes stay whole. */
  private text(text: string): string {
    const printable = printableText(text, Math.max(64, Math.min(maxStringLength, this.lengthLeft)))
    this.lengthLeft -= printable.length
    return printable
  }
}
