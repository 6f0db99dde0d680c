import { nextTick, performance } from '@rdma-rpc/core'

/** Until it is measured: small enough to let a few calls start together, large enough to stop a burst of slow ones. */
const assumedCostMs = 0.25
const leastCostMs = 0.0001
/** After a stretch that was shorter than this, the next is measured only once `unmeasuredCalls` have started. */
const notableMs = 0.5
const unmeasuredCalls = 32

/** How long one call of a method keeps the event loop busy. It decides only how many calls start in one turn. */
export class MethodCost {
  latestMs = assumedCostMs
  isBeingMeasured = false
}

const resolved = Promise.resolve()

/**
 * Times calls that start together, with the microtasks that they set off, and shares that time among their methods in
 * proportion to their estimates. So the clock is not read for each call, and work behind an `await` is seen too.
 */
export class CostMeter {
  private readonly methods: MethodCost[] = []
  private startedAt = 0
  private estimateMs = 0
  private callsToSkip = 0

  /** Call it before the call starts. */
  add(cost: MethodCost): void {
    if (this.methods.length === 0) {
      if (this.callsToSkip > 0) {
        this.callsToSkip--
        return
      }
      this.startedAt = performance.now()
      // A tick that is queued from a microtask runs once all microtasks have.
      resolved.then(this.finishAfterMicrotasks)
    }
    this.estimateMs += cost.latestMs
    if (cost.isBeingMeasured) return
    cost.isBeingMeasured = true
    this.methods.push(cost)
  }

  private readonly finishAfterMicrotasks = (): void => nextTick(this.finish)

  private readonly finish = (): void => {
    const elapsedMs = performance.now() - this.startedAt
    for (let cost = this.methods.pop(); cost !== undefined; cost = this.methods.pop()) {
      cost.isBeingMeasured = false
      cost.latestMs = Math.max((cost.latestMs * elapsedMs) / this.estimateMs, leastCostMs)
    }
    this.estimateMs = 0
    this.callsToSkip = elapsedMs < notableMs ? unmeasuredCalls : 0
  }
}
