import { type Block, type Hold, holdSpan, invalid, isBlock, refuseSurplus } from '@rdma-rpc/core'

const moves = new WeakMap<object, Move>()
const forgotten = new FinalizationRegistry<Move>((move) => move.discard())
/** While no move is unclaimed, not even a payload that fails is searched. */
let unclaimedCount = 0

/**
 * The memory of a block that its user has given up. The call or stream that is handed it claims it, and discards it at
 * its own end unless an offer has taken it by then.
 */
export class Move {
  state: 'unclaimed' | 'claimed' | 'taken' | 'discarded' = 'unclaimed'
  onPoolClose = (): void => this.discard()
  readonly hold: Hold

  constructor(block: Block) {
    this.hold = holdSpan(block, 'The block to move', undefined, () => this.onPoolClose())
    unclaimedCount++
  }

  static of(span: object): Move | undefined {
    return moves.get(span)
  }

  /** Returns false if the memory is gone. Otherwise the caller ends the hold. */
  take(): boolean {
    return this.become('taken')
  }

  claim(): boolean {
    return this.state === 'unclaimed' && this.become('claimed')
  }

  discard(): void {
    if (this.become('discarded')) this.hold.end()
  }

  private become(state: Move['state']): boolean {
    if (this.state === 'taken' || this.state === 'discarded') return false
    if (this.state === 'unclaimed') unclaimedCount--
    // An offer outlives the block's object, which is all that the collector watches.
    if (state !== 'claimed') forgotten.unregister(this)
    this.state = state
    return true
  }
}

/**
 * Gives a block away: put the result in a payload. The block is released at once, even if the call then fails, and its
 * bytes go to the receiver. Over shm:// they are not copied.
 */
export function move(block: Block, ...surplus: []): Block {
  refuseSurplus('move()', surplus, 'Move each block by itself')
  if (!isBlock(block)) throw invalid('move() takes a whole block from a pool. Send a subspan as it is.')
  const moved = new Move(block)
  moves.set(block, moved)
  forgotten.register(block, moved, moved)
  block.release()
  return block
}

/** The moved blocks in a payload. */
export class Moves {
  constructor(private readonly list: readonly Move[]) {}

  /** Whether the payload can never be sent again. */
  get haveLeft(): boolean {
    return this.list.some(({ state }) => state !== 'claimed')
  }

  discard(): void {
    for (const moved of this.list) moved.discard()
  }

  and(more: Moves | undefined): Moves {
    return more === undefined ? this : new Moves([...this.list, ...more.list])
  }
}

/** Claims the moved blocks among the spans that an encoding has found in a payload. */
export function claimMoves(spans: readonly object[] | undefined): Moves | undefined {
  const claimed = spans?.flatMap((span) => moves.get(span) ?? []).filter((moved) => moved.claim())
  return claimed?.length ? new Moves(claimed) : undefined
}

/** Frees the memory that was moved in a payload which will never be sent. Only such a payload is searched. */
export function discardMoves(payload: unknown): void {
  if (unclaimedCount > 0 && typeof payload === 'object') search(payload)
}

/** For a result that is ignored. It is not searched, as it may be any of the handler's state, such as a large map. */
export function discardIfMoved(result: unknown): void {
  if (moves.has(result as object)) discardMoves(result)
}

function search(payload: unknown): void {
  // A Set's iterator also visits what is added meanwhile.
  const objects = new Set<object>()
  const visit = (value: unknown): void => {
    if (typeof value !== 'object' || value === null || ArrayBuffer.isView(value)) return
    const moved = moves.get(value)
    if (moved === undefined) objects.add(value)
    else if (moved.claim()) moved.discard()
  }
  visit(payload)
  try {
    for (const object of objects) {
      if (unclaimedCount === 0) break
      forEachChild(object, visit)
    }
  } catch {
    // A proxy has thrown. The encoding reports that.
  }
}

/** Runs no getter, and of a class instance looks only at `data`, where a tensor has its block. */
function forEachChild(object: object, visit: (child: unknown) => void): void {
  if (Array.isArray(object) || object instanceof Set) object.forEach(visit)
  else if (object instanceof Map) for (const entry of object) entry.forEach(visit)
  else if (Object.getPrototypeOf(Object.getPrototypeOf(object) ?? Object.prototype) === null) {
    for (const key of Object.keys(object)) visit(Object.getOwnPropertyDescriptor(object, key)?.value)
  } else visit(Object.getOwnPropertyDescriptor(object, 'data')?.value)
}
