import { AsyncLocalStorage } from 'node:async_hooks'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { type Expiring, unwatchDeadline, watchDeadline } from './deadlines.js'

function watch(afterMs: number, expire: () => void, from = performance.now()): Expiring {
  const entry = { deadline: from + afterMs, watchIndex: -1, expire }
  watchDeadline(entry)
  return entry
}

const timers = () => process.getActiveResourcesInfo().filter((kind) => kind === 'Timeout').length

test('deadlines expire in order and never early, except those that are unwatched first', async () => {
  const plans = fc.array(fc.record({ afterMs: fc.nat(12), unwatches: fc.nat(), when: fc.nat(2) }), { maxLength: 60 })
  await fc.assert(
    fc.asyncProperty(plans, async (plan) => {
      const from = performance.now()
      const expired: Expiring[] = []
      const unwatched = new Set<Expiring>()
      const unwatch = (index: number) => {
        const entry = entries[index % entries.length] as Expiring
        if (!expired.includes(entry)) unwatched.add(entry)
        unwatchDeadline(entry)
      }
      const entries: Expiring[] = plan.map(({ afterMs, unwatches, when }, index) => {
        const expire = () => {
          expect(performance.now()).toBeGreaterThanOrEqual(from + afterMs)
          expired.push(entries[index] as Expiring)
          if (when === 1) unwatch(unwatches)
        }
        return watch(afterMs, expire, from)
      })
      for (const { unwatches, when } of plan) if (when === 0) unwatch(unwatches)
      await new Promise<void>((resolve) => watch(13, resolve, from))
      const due = entries.filter((entry) => !unwatched.has(entry)).map(({ deadline }) => deadline)
      expect(expired.map(({ deadline }) => deadline)).toEqual(due.sort((a, b) => a - b))
    }),
    { numRuns: 30 },
  )
})

test('any number of deadlines keep the process alive with one timer, and none with none', () => {
  const before = timers()
  const entries = Array.from({ length: 100 }, (_, index) => watch(1e6 - index, () => {}))
  expect(timers()).toBe(before + 1)
  for (const entry of entries) unwatchDeadline(entry)
  expect(timers()).toBe(before)
})

test('a deadline that is watched while another expires is kept too', async () => {
  const distant = watch(1e6, () => {})
  await expect(new Promise((resolve) => watch(1, () => watch(1, () => resolve('expired'))))).resolves.toBe('expired')
  unwatchDeadline(distant)
})

test('the timer has the async context of none of its users', async () => {
  const storage = new AsyncLocalStorage<string>()
  const store = await storage.run('first', () => new Promise((resolve) => watch(1, () => resolve(storage.getStore()))))
  expect(store).toBeUndefined()
})
