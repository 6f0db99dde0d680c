import type { MessageBuffer } from './buffer-pool.js'
import type { ReceiveQueue } from './receive-queue.js'

// The layout is that of `Poster` in addon/verbs/bindings/post-bindings.cc.
const receiveCountAt = 0
const isSignalledAt = 1
const sendAt = 2
const sendLengthAt = sendAt + 2
const requestWords = 4
const chainCapacity = 32

/** One for the thread: it is filled and posted in one go. */
export const postedWords = new Uint32Array(sendAt + requestWords * (1 + chainCapacity))

/** Posts a queue pair's SENDs and, in the same native call, the receives that its receive queue is short of. */
export class Poster {
  constructor(
    private readonly post: () => void,
    private readonly receives: ReceiveQueue,
  ) {}

  send(buffer: MessageBuffer, offset: number, length: number, id: number, isSignalled: boolean): void {
    while (this.writeReceives() === chainCapacity) this.postReceivesAlone()
    postedWords[isSignalledAt] = isSignalled ? 1 : 0
    writeRequest(sendAt, buffer, offset, length, id)
    this.postWords()
  }

  postReceives(): void {
    while (this.writeReceives() > 0) this.postReceivesAlone()
  }

  /** Returns how many. */
  private writeReceives(): number {
    const { receives } = this
    const { pool } = receives
    const wanted = Math.min(receives.shortfall, chainCapacity)
    let count = 0
    while (count < wanted) {
      const buffer = pool.take()
      if (buffer === undefined) break
      writeRequest(sendAt + requestWords * ++count, buffer, buffer.offset, pool.slotBytes, receives.add(buffer))
    }
    postedWords[receiveCountAt] = count
    return count
  }

  private postReceivesAlone(): void {
    postedWords[sendLengthAt] = 0
    this.postWords()
  }

  private postWords(): void {
    try {
      this.post()
    } catch (thrown) {
      // Any part of the chain may have been posted.
      this.receives.suspect(postedWords[receiveCountAt] as number)
      throw thrown
    }
  }
}

function writeRequest(at: number, buffer: MessageBuffer, offset: number, length: number, id: number): void {
  postedWords[at] = buffer.lkey
  postedWords[at + 1] = offset
  postedWords[at + 2] = length
  postedWords[at + 3] = id
}
