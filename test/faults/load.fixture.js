import { EventEmitter, once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { range } from '../support/observe.js'
import { problems } from './traffic.fixture.js'

const PAUSE_AFTER_FAILURE_MS = 100

/** Repeats each operation back to back. None has a timeout, so each settles only if the library sees to it. */
export class Load {
  #operations
  #currentPeer
  #loops = []
  #isRunning = false
  #inFlight = new Set()
  #events = new EventEmitter()
  succeeded = {}
  failed = {}

  /** `currentPeer` returns undefined while there is nobody to call. */
  constructor(operations, currentPeer) {
    this.#operations = operations
    this.#currentPeer = currentPeer
    for (const kind of Object.keys(operations)) this.succeeded[kind] = this.failed[kind] = 0
  }

  /** `calls` plain calls are in flight, and one of each other kind. */
  start(calls) {
    this.#isRunning = true
    const kinds = [...Object.keys(this.#operations), ...range(calls - 1).map(() => 'call')]
    this.#loops = kinds.map((kind) => this.#repeat(kind))
  }

  async stop() {
    this.#isRunning = false
    await Promise.all(this.#loops)
  }

  /** Resolves once all that is in flight now has settled. */
  async settle() {
    await Promise.all(this.#inFlight)
  }

  /** Resolves once every kind has succeeded `count` more times. */
  async advance(count) {
    const targets = Object.entries(this.succeeded).map(([kind, before]) => [kind, before + count])
    while (targets.some(([kind, target]) => this.succeeded[kind] < target)) {
      if (problems.length > 0) throw new Error(problems.join('\n'))
      await once(this.#events, 'settled')
    }
  }

  async #repeat(kind) {
    while (this.#isRunning) {
      const peer = this.#currentPeer(kind)
      const attempt = peer && this.#attempt(kind, peer)
      this.#inFlight.add(attempt)
      const hasSucceeded = await attempt
      this.#inFlight.delete(attempt)
      this.#events.emit('settled')
      if (!hasSucceeded) await sleep(PAUSE_AFTER_FAILURE_MS)
    }
  }

  async #attempt(kind, peer) {
    try {
      await this.#operations[kind](peer)
      this.succeeded[kind]++
      return true
    } catch (error) {
      this.failed[kind]++
      if (error.code !== 'UNAVAILABLE') problems.push(`${kind} failed with ${error.code}: ${error.message}`)
      return false
    }
  }
}
