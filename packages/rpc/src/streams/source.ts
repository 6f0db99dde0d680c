import type { Readable } from 'node:stream'
import { invalid } from '@rdma-rpc/core'
import { discardMoves } from '../memory/move.js'
import type { ItemSender } from './item-sender.js'
import { PullStream } from './pull-stream.js'
import type { SendWindow } from './send-window.js'
import { Subscription } from './subscription.js'

export type Source = Iterable<unknown> | AsyncIterable<unknown>

interface Reader {
  readonly isSync: boolean
  next(): IteratorResult<unknown> | Promise<IteratorResult<unknown>>
  close(): Promise<unknown>
}

/** A string is iterable, but hardly meant as a stream of characters. */
export function checkSource(candidate: unknown, what: string): Source {
  if (typeof candidate === 'object' && candidate !== null) {
    // Its error is read with its first item, which may be much later. Until then it must not count as unhandled.
    if (isNodeStream(candidate)) candidate.on('error', () => {})
    if (Symbol.asyncIterator in candidate || Symbol.iterator in candidate) return candidate as Source
  }
  throw invalid(`${what} is streamed, so it must be an iterable or async iterable object.`)
}

/**
 * Sends a source's items, pulling each only when it can go. Resolves at the source's end, rejects with what the source
 * or the sender throws, and closes the source as soon as the window closes, even while it waits for an item.
 */
export async function pump(source: Source, sender: ItemSender, onCloseError: (error: unknown) => void): Promise<void> {
  if (source instanceof Subscription) return source.feed(sender)
  const { window } = sender
  const reader = readerOf(source)
  let needsClosing = true
  const close = (): void => {
    if (needsClosing) reader.close().catch(onCloseError)
    needsClosing = false
  }
  // Through a promise, so that a generator's `finally` runs in the call's async context.
  closed(window).then(close)
  try {
    for (;;) {
      while (!window.isReady) {
        if (window.closedBy !== undefined) throw window.closedBy
        await window.changed()
      }
      const step = reader.isSync ? (reader.next() as IteratorResult<unknown>) : await reader.next()
      if (step.done) break
      const leaving = sender.send(step.value)
      if (leaving !== undefined) await leaving
    }
    needsClosing = false
  } catch (error) {
    // A Node stream reports its own destruction to the read that was waiting.
    throw window.closedBy !== undefined && isNodeStream(source) ? window.closedBy : error
  } finally {
    close()
  }
}

/** For a source that will never be read, as its call ended first. */
export async function discardSource(source: Source): Promise<void> {
  await readerOf(source).close()
}

async function closed(window: SendWindow): Promise<void> {
  while (window.closedBy === undefined) await window.changed()
}

/** The iterators of Node and Web streams wait for a pending read before they close, so those are closed directly. */
function readerOf(source: Source): Reader {
  if (source instanceof ReadableStream) {
    const reader = source.getReader()
    const next = (): Promise<IteratorResult<unknown>> => reader.read() as Promise<IteratorResult<unknown>>
    return { isSync: false, next, close: () => reader.cancel().catch(() => {}) }
  }
  const isSync = !(Symbol.asyncIterator in source)
  const iterator = Symbol.asyncIterator in source ? source[Symbol.asyncIterator]() : source[Symbol.iterator]()
  const close = async (): Promise<unknown> => {
    if (source instanceof PullStream) return source.cancel()
    if (isNodeStream(source)) source.destroy()
    // An array or the like may hold moved blocks that were never read.
    discardMoves(source)
    return iterator.return?.()
  }
  return { isSync, next: () => iterator.next(), close }
}

function isNodeStream(source: object): source is Readable {
  return 'pipe' in source && 'on' in source && 'destroy' in source && typeof source.destroy === 'function'
}
