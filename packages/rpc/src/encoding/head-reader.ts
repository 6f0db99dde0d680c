import { type ByteView, keepShapeOf, RpcError, type Span } from '@rdma-rpc/core'
import type { MessageSource } from './context.js'
import { cutShort, malformed } from './faults.js'
import { maxCollisions, maxHashedLength, maxObjects, maxValues } from './limits.js'
import { withPath } from './path-fault.js'
import { maxShortChars, readShortText, shortTextSlack } from './short-text.js'

/**
 * Slicing a string costs a fifth of decoding one, so text is decoded a window at a time. V8 keeps the whole parent of a
 * slice alive, so a string that the user keeps holds on to this much at most.
 */
export const textWindowBytes = 1024

/** With less of the head left, a window would not repay its call into Node. */
const leastWindowBytes = 128

export type Read = (reader: HeadReader) => unknown

/**
 * The position in one message's head, and what the message may still make its receiver allocate. Each length is read
 * once and then checked, so a peer that changes shared memory meanwhile does no harm.
 */
export class HeadReader {
  readonly view: DataView
  at: number
  objectsLeft = maxObjects
  private valuesLeft = maxValues - 1
  private unclaimedBytes: number
  private longKeys = 0
  // The same bytes as Latin-1 and as UTF-16, each with the offset at which it starts.
  private narrow = ''
  private narrowStart = 0
  private wide = ''
  private wideStart = 0

  constructor(
    readonly memory: ByteView,
    readonly start: number,
    readonly end: number,
    readonly source: MessageSource,
    /** Those that the value has not taken yet. A buffer holds its attachment alone. */
    readonly attachments?: (ArrayBuffer | Span | undefined)[],
  ) {
    this.view = memory.view
    this.at = start
    this.unclaimedBytes = end - start
  }

  /** Reads the whole head. */
  finish(read: Read): unknown {
    try {
      const value = read(this)
      if (this.at !== this.end) throw malformed('bytes follow the value')
      return value
    } catch (thrown) {
      throw withPath(thrown)
    }
  }

  /** Steps over `bytes`, and returns their offset. */
  take(bytes: number): number {
    const { at } = this
    if (bytes > this.end - at) throw cutShort()
    this.at = at + bytes
    return at
  }

  takeAttachment(index: number): ArrayBuffer | Span {
    const { attachments = [] } = this
    const attachment = attachments[index]
    if (attachment === undefined) throw malformed('it names an attachment that did not come with it')
    attachments[index] = undefined
    return attachment
  }

  /**
   * Call it before making room for an announced number of members. Each takes a byte of its own, and no byte is claimed
   * twice, so nested containers cannot each announce the rest of the message.
   */
  claim(members: number): void {
    this.unclaimedBytes -= members
    if (this.unclaimedBytes < 0) throw cutShort()
    this.count(members)
  }

  /** Counts one object with that many values in it. */
  count(values: number): void {
    this.valuesLeft -= values
    if (--this.objectsLeft < 0 || this.valuesLeft < 0) throw malformed('it holds too many values')
  }

  /** V8 keeps all property names in one table, so long ones collide across the objects of a message. */
  checkKey(key: string): string {
    if (key.length <= maxHashedLength || ++this.longKeys <= maxCollisions) return key
    throw new RpcError(
      'RESOURCE_EXHAUSTED',
      `It has over ${maxCollisions} keys of more than ${maxHashedLength} characters. Send such text as values.`,
    )
  }

  /** The Latin-1 text from `start` up to the position. */
  narrowText(start: number): string {
    const { at, narrow, narrowStart } = this
    return at <= narrowStart + narrow.length ? narrow.slice(start - narrowStart, at - narrowStart) : this.newText(start)
  }

  /** The same for UTF-16, which must lie at an even offset of the head. */
  wideText(start: number): string {
    if (this.at > this.wideStart + 2 * this.wide.length) {
      this.wideStart = start
      this.wide = this.window('utf16le', start)
    }
    return this.wide.slice((start - this.wideStart) >> 1, (this.at - this.wideStart) >> 1)
  }

  private newText(start: number): string {
    const { at } = this
    const isShort = at - start <= maxShortChars && at + shortTextSlack <= this.memory.bytes.length
    if (isShort && this.end - at < leastWindowBytes) return readShortText(this.view, start, at - start)
    this.narrowStart = start
    this.narrow = this.window('latin1', start)
    return this.narrow.slice(0, at - start)
  }

  /** It holds the text up to the position, and nothing else if that is longer than a window. */
  private window(encoding: 'latin1' | 'utf16le', start: number): string {
    return this.memory.bytes.toString(encoding, start, Math.max(this.at, Math.min(this.end, start + textWindowBytes)))
  }
}
keepShapeOf(HeadReader)
