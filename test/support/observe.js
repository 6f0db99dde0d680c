import { setImmediate as nextTurn } from 'node:timers/promises'

/** Resolves to the error that a promise rejects with, and fails if it resolves. */
export function failureOf(promise) {
  return promise.then(
    () => Promise.reject(new Error('It succeeded, but was expected to fail.')),
    (error) => error,
  )
}

export async function collect(iterable) {
  const items = []
  for await (const item of iterable) items.push(item)
  return items
}

/** Resolves to `{ items, error }`, where `error` is undefined if the stream was complete. */
export async function drain(iterable) {
  const items = []
  try {
    for await (const item of iterable) items.push(item)
    return { items, error: undefined }
  } catch (error) {
    return { items, error }
  }
}

export function range(length) {
  return Array.from({ length }, (_, index) => index)
}

export function deferred() {
  const settlers = {}
  const promise = new Promise((resolve, reject) => Object.assign(settlers, { resolve, reject }))
  return { promise, ...settlers }
}

/** Bytes that differ with `seed` and with their position, so that a misplaced piece shows. */
export function pattern(length, seed = 0) {
  const period = Uint8Array.from({ length: 251 }, (_, index) => index * 7 + seed)
  return new Uint8Array(Buffer.alloc(length, period).buffer, 0, length)
}

/** Much faster than a matcher on large arrays. */
export function sameBytes(one, other) {
  return Buffer.compare(one, other) === 0
}

/** The heap and the buffers that survive garbage collection. */
export async function retainedBytes() {
  // Buffers are freed a turn after the collection that finds them.
  globalThis.gc()
  await nextTurn()
  globalThis.gc()
  const { heapUsed, arrayBuffers } = process.memoryUsage()
  return heapUsed + arrayBuffers
}
