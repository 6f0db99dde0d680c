import type { PinnedSpan } from './pinned-span.js'

/** Counts one queue pair's outstanding requests on each span. It knows nothing of the public objects. */
export class SpansInUse {
  private readonly requests = new Map<PinnedSpan, number>()

  add(span: PinnedSpan): void {
    const count = this.requests.get(span) ?? 0
    this.requests.set(span, count + 1)
    if (count === 0) span.beginUse()
  }

  /** For a request whose completion has been polled. */
  remove(span: PinnedSpan): void {
    const count = this.requests.get(span) ?? 0
    if (count > 1) this.requests.set(span, count - 1)
    else if (this.requests.delete(span)) span.endUse()
  }

  /** For once the queue pair is destroyed. */
  clear(): void {
    for (const span of this.requests.keys()) span.endUse()
    this.requests.clear()
  }
}
