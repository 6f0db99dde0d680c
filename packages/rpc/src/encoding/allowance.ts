import { RpcError } from '@rdma-rpc/core'
import { cutShort, malformed } from './faults.js'

// One byte of a message can become an object of 56 bytes or more, so its size alone does not bound the heap.
export const maxValues = 2 ** 24
export const maxObjects = 2 ** 22

/** V8 hashes a longer string by its length alone. */
export const maxHashedLength = 16_383
/** How many keys may fall into one bucket of a hash table, where each is compared with all before it. */
export const maxCollisions = 128

class Allowance {
  private values = 1
  private objects = 0
  private longKeys = 0
  private unclaimedBytes = 0

  reset(messageBytes: number): void {
    this.values = 1
    this.objects = 0
    this.longKeys = 0
    this.unclaimedBytes = messageBytes
  }

  /**
   * Before room is made for an announced number of members. Each takes a byte of its own, and no byte is claimed
   * twice, so nested containers cannot each announce the rest of the message.
   */
  claim(members: number): void {
    this.unclaimedBytes -= members
    if (this.unclaimedBytes < 0) throw cutShort()
    this.count(members)
  }

  /** Counts one object with that many values in it. */
  count(values: number): void {
    this.values += values
    if (this.values > maxValues || ++this.objects > maxObjects) throw tooManyValues()
  }

  /** V8 keeps all property names in one table, so these collide across the objects of a message. */
  countLongKey(): void {
    if (++this.longKeys <= maxCollisions) return
    throw new RpcError(
      'RESOURCE_EXHAUSTED',
      `It has over ${maxCollisions} keys of more than ${maxHashedLength} characters. Send such text as values.`,
    )
  }
}

/**
 * What the message that is being read may still make its reader allocate and compare. No user code runs meanwhile, so
 * one serves the thread.
 */
export const allowance = new Allowance()

export function tooManyValues(): RpcError {
  return malformed('it holds too many values')
}
