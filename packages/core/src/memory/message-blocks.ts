import type { Block } from './types.js'

/** The blocks that came with a message. They are released after its frame is handled, unless the handler claims them. */
export class MessageBlocks {
  isClaimed = false
  private kept: Set<Block> | undefined = undefined

  constructor(
    /** In the order in which the payload names them. */
    readonly list: readonly Block[],
    /** What they add to the message's cost in a stream's window. */
    readonly creditBytes: number,
  ) {}

  claim(): this {
    this.isClaimed = true
    return this
  }

  /** `release` leaves this one alone. */
  keep(block: Block): void {
    this.kept ??= new Set()
    this.kept.add(block)
  }

  release(): void {
    for (const block of this.list) if (this.kept?.has(block) !== true) block.release()
  }
}
