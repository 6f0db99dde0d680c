import { keepOutOfLogs } from './logger.js'

/** Most of a connection's queues never hold anything. */
const noSlots: never[] = []

/** First in, first out, in constant time: `Array.prototype.shift` copies once an array is large. */
export class Queue<T> {
  private slots: (T | undefined)[] = noSlots
  private head = 0
  length = 0

  push(item: T): void {
    if (this.length === this.slots.length) this.grow()
    this.slots[(this.head + this.length++) & (this.slots.length - 1)] = item
  }

  peek(): T | undefined {
    return this.slots[this.head]
  }

  shift(): T | undefined {
    if (this.length === 0) return undefined
    const item = this.slots[this.head]
    this.slots[this.head] = undefined
    this.head = (this.head + 1) & (this.slots.length - 1)
    this.length--
    return item
  }

  /** Empties the queue, oldest first. */
  takeAll(): T[] {
    const items: T[] = []
    while (this.length > 0) items.push(this.shift() as T)
    return items
  }

  private grow(): void {
    const { slots, head } = this
    this.slots = slots.slice(head).concat(slots.slice(0, head), new Array(slots.length || 8).fill(undefined))
    this.head = 0
  }
}
keepOutOfLogs(Queue)
