/** The most heap that one received byte takes once it is decoded. */
const maxHeapPerByte = 128
/** V8's limit includes the young generation, in which waiting calls do not stay. */
const maxYoungBytes = 192 * 1024 * 1024
const usableShare = 0.8

/** Tells whether held calls fill V8's heap, which they can do long before their encoded bytes fill the budget. */
export class HeapGauge {
  /** What may still be held before the heap could be full. It spares most calls the measurement. */
  safeBytes = 64 * 1024

  isFilledBy(heldBytes: number): boolean {
    return this.safeBytes <= 0 && this.measure(heldBytes)
  }

  private measure(heldBytes: number): boolean {
    const { heap_size_limit: limit, used_heap_size: used } = process.getBuiltinModule('node:v8').getHeapStatistics()
    const usableBytes = usableShare * (limit - Math.min(limit / 2, maxYoungBytes))
    this.safeBytes = (usableBytes - used) / maxHeapPerByte
    // If the calls cannot be a good part of the heap, refusing them would not help.
    return used >= usableBytes && heldBytes * maxHeapPerByte >= usableBytes / 4
  }
}
