import { type PollMode, Queue, setImmediate } from '@rdma-rpc/core'
import { type CompletionQueueHandle, verbs } from '../../verbs/base/bindings.js'
import type { OpenDevice } from '../../verbs/base/open-device.js'
import { describeCompletion } from '../completion-errors.js'

/** The owner of a queue pair. */
export interface CompletionTarget {
  /** Belongs to the dispatcher: whether `afterCompletions` is due. */
  hasCompletions: boolean
  /** Only takes note: it runs no user code, and closes nothing. `value` is a length, or after a failure the vendor's code. */
  onCompletion(operation: number, status: number, id: number, value: number): void
  /** Acts on what has been noted. */
  afterCompletions(): void
}

// The layout is in addon/verbs/completion-poller.h.
const recordWords = 4
const mostRecords = 32

/** A completion queue that many queue pairs share. */
export class CompletionDispatcher {
  readonly handle: CompletionQueueHandle
  /** By the serials of their queue pairs. */
  readonly targets = new Map<number, CompletionTarget>()
  private readonly records = new Uint32Array(mostRecords * recordWords)
  private readonly due = new Queue<CompletionTarget>()
  private failure: string | undefined = undefined

  /** After `onFailure` the queue is of no more use. */
  constructor(
    device: OpenDevice,
    entries: number,
    poll: PollMode,
    private readonly onFailure: (why: string) => void,
  ) {
    const { handle } = verbs().createCompletionQueue(device.context, entries)
    this.handle = handle
    try {
      verbs().startPolling(handle, poll, this.records, (count) => {
        this.note(count)
        this.act()
      })
    } catch (thrown) {
      verbs().close(handle)
      throw thrown
    }
  }

  /** Notes all that has completed so far. Targets act on it in a later task, since the caller may be one of them. */
  drain(): void {
    // It ends under any traffic: nothing is posted meanwhile, and each request completes once.
    while (this.failure === undefined) {
      const count = verbs().fillRecords(this.handle)
      if (count === 0) break
      this.note(count)
    }
    if (this.due.length > 0 || this.failure !== undefined) setImmediate(() => this.act())
  }

  private note(count: number): void {
    const { records } = this
    for (let at = 0; at < count * recordWords; at += recordWords) {
      const serial = records[at] as number
      const outcome = records[at + 1] as number
      const value = records[at + 3] as number
      const target = this.targets.get(serial)
      if (target === undefined) {
        if (serial === 0) this.failure = describeCompletion(outcome >>> 8, value)
        continue
      }
      target.onCompletion(outcome & 0xff, outcome >>> 8, records[at + 2] as number, value)
      if (!target.hasCompletions) this.due.push(target)
      target.hasCompletions = true
    }
  }

  private act(): void {
    for (let target = this.due.shift(); target !== undefined; target = this.due.shift()) {
      target.hasCompletions = false
      target.afterCompletions()
    }
    if (this.failure !== undefined) this.onFailure(this.failure)
  }
}
