/** An operation to repeat, and the means to tell that it was done right. */
export interface Workload<Reply = unknown> {
  start(sequence: number): Promise<Reply>
  isRight(reply: Reply, sequence: number): boolean
  /** A check too slow for the timed loop, run after it. */
  verify?(): Promise<boolean>
}
