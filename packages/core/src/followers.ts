/** One operation's place among the followers of a signal or of a call. */
export interface Following {
  /** Safe to repeat. */
  stop(): void
}

export interface Follower {
  onCancelled(cause: unknown): void
}

class Entry implements Following {
  previous: Entry = this
  next: Entry = this

  constructor(
    readonly follower: Follower | undefined,
    private readonly onEmpty: (() => void) | undefined,
  ) {}

  stop(): void {
    const { previous, next } = this
    if (next === this) return
    previous.next = next
    next.previous = previous
    this.previous = this.next = this
    if (previous === next) this.onEmpty?.()
  }
}

/** Whoever is cancelled together with one signal or call. It is a ring, as joining and leaving are on the call path. */
export class Followers {
  private readonly head = new Entry(undefined, undefined)

  constructor(private readonly onEmpty?: () => void) {}

  get isEmpty(): boolean {
    return this.head.next === this.head
  }

  add(follower: Follower): Following {
    const { head } = this
    const entry = new Entry(follower, this.onEmpty)
    entry.previous = head.previous
    entry.next = head
    head.previous.next = entry
    head.previous = entry
    return entry
  }

  /** Tells each once, oldest first. */
  cancel(cause: unknown): void {
    for (let entry = this.head.next; entry !== this.head; entry = this.head.next) {
      entry.stop()
      entry.follower?.onCancelled(cause)
    }
  }
}

const bySignal = new WeakMap<AbortSignal, { readonly followers: Followers; readonly listener: () => void }>()

/** All operations on one signal share one listener: Node warns past ten, and removes them in linear time. */
export function followSignal(signal: AbortSignal, follower: Follower): Following {
  const { followers, listener } = bySignal.get(signal) ?? register(signal)
  if (followers.isEmpty) signal.addEventListener('abort', listener)
  return followers.add(follower)
}

function register(signal: AbortSignal): { followers: Followers; listener: () => void } {
  const listener = (): void => followers.cancel(signal.reason)
  const followers = new Followers(() => signal.removeEventListener('abort', listener))
  const shared = { followers, listener }
  bySignal.set(signal, shared)
  return shared
}
