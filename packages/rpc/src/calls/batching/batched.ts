import { checkInteger, checkOptionNames, invalid, performance, type RpcError, refuseSurplus } from '@rdma-rpc/core'
import type { Awaitable, Call } from '../../api/calls.js'
import { discardMoves } from '../../memory/move.js'
import { bindToContext, forkContext } from '../../support/callbacks.js'
import { checkMs } from '../../support/checks.js'
import { markLogged } from '../../support/nested-errors.js'
import { servedCallOf } from '../call-view.js'
import { BatchEntry } from './batch-entry.js'
import { spellKey } from './batch-key.js'
import { Batcher, batchers } from './batcher.js'

export interface BatchOptions<Input> {
  /** The most calls in one batch. Default 32. */
  maxSize?: number
  /** How long a call may wait for its batch to fill, within a quarter of its deadline. Default 0. */
  maxWaitMs?: number
  /** How many batches run at once. Default 1. */
  concurrency?: number
  /** Only inputs with equal keys share a batch. Plain data, such as a tensor's `dims`, is compared by its contents. */
  key?(input: Input): unknown
}

/** A one-way method needs no results. */
type Results<Output> = ArrayLike<Output | RpcError> | (undefined extends Output ? Output : never)

type BatchFunction = (inputs: unknown[], calls: unknown[]) => unknown

/**
 * Makes a handler that gathers the calls of all connections, and runs them together as soon as `run` is free. `run`
 * returns one result for each input, in order. An `RpcError` in a result's place fails that call alone.
 */
export function batched<Input, Output, C = Call>(
  run: (inputs: Input[], calls: C[]) => Awaitable<Results<Output>>,
  options: BatchOptions<Input> = {},
  ...surplus: []
): (input: Input, call: C) => Promise<Output> {
  refuseSurplus('batched()', surplus)
  if (typeof run !== 'function') throw invalid('batched() takes a function, as in batched((inputs) => outputs).')
  checkOptionNames('batched()', options, { maxSize: true, maxWaitMs: true, concurrency: true, key: true })
  const { maxSize = 32, maxWaitMs = 0, concurrency = 1, key } = options
  if (key !== undefined && typeof key !== 'function') throw invalid('The key of batched() must be a function.')
  const limits = {
    maxSize: checkInteger('maxSize', maxSize, 1),
    maxWaitMs: checkMs('maxWaitMs', maxWaitMs, 0),
    concurrency: checkInteger('concurrency', concurrency, 1),
  }
  // A batch belongs to no single call, so it must not see the async context of one.
  const runInOwnContext = bindToContext((entries: readonly BatchEntry[]) =>
    forkContext().runInAsyncScope(runBatch, undefined, run as BatchFunction, entries),
  )
  const batcher = new Batcher(limits, runInOwnContext)
  const handler = (input: Input, call: C): Promise<Output> => {
    const group = key?.(input)
    const entry = new BatchEntry(input, call, servedCallOf(call))
    batcher.add(entry, typeof group === 'symbol' ? group : spellKey(group))
    return entry.promise as Promise<Output>
  }
  batchers.set(handler, batcher)
  return handler
}

async function runBatch(run: BatchFunction, entries: readonly BatchEntry[]): Promise<void> {
  let results: unknown
  try {
    countBatch(entries)
    results = await run(
      entries.map(({ input }) => input),
      entries.map(({ view }) => view),
    )
    const list = checkResults(results, entries)
    for (const [index, { resolve, reject }] of entries.entries()) {
      const result = list[index]
      if (result instanceof Error) reject(result)
      else resolve(result)
    }
  } catch (thrown) {
    discardMoves(results)
    failBatch(entries, thrown)
  }
}

/** One batch function may serve several endpoints. */
function countBatch(entries: readonly BatchEntry[]): void {
  const now = performance.now()
  for (const dispatcher of new Set(entries.map((entry) => entry.dispatcher))) {
    const own = entries.filter((entry) => entry.dispatcher === dispatcher)
    dispatcher?.batches.onBatch(own[0]?.call?.spec.name as string, own, now)
  }
}

function checkResults(results: unknown, entries: readonly BatchEntry[]): ArrayLike<unknown> {
  const isList = Array.isArray(results) || ArrayBuffer.isView(results)
  const length = isList ? (results as ArrayLike<unknown>).length : undefined
  if (length === entries.length) return results as ArrayLike<unknown>
  if (results === undefined && entries.every(({ call }) => call?.spec.shape === 'oneway')) return []
  const returned = length === undefined ? 'no array' : `${length} results`
  throw new TypeError(`A batch of ${entries.length} inputs returned ${returned}. Return one result for each, in order.`)
}

function failBatch(entries: readonly BatchEntry[], thrown: unknown): void {
  const call = entries[0]?.call
  call?.host.logger.error({ method: call.spec.name, batchSize: entries.length, err: thrown }, 'A batch failed.')
  if (call !== undefined) markLogged(thrown)
  for (const { reject } of entries) reject(thrown)
}
