import type { PinnedSpan } from './pinned-span.js'

/** Counts the outstanding requests of a queue pair or a shared receive queue on each span. It refers to no public object. */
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

  /** For once their queue is destroyed. */
  clear(): void {
    for (const span of this.requests.keys()) span.endUse()
    this.requests.clear()
  }
}
