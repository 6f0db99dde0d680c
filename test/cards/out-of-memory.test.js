import { beforeAll, expect, test } from 'vitest'
import { readPanel } from './panel.js'
import { expectHeld, FALLIBLE_VERBS, starve } from './starve.js'
import { tour } from './tour.js'

let held
beforeAll(async () => {
  await tour()
  held = { objects: readPanel().objects, lockedBytes: 0 }
})

test.each(FALLIBLE_VERBS)('ENOMEM from the first %s is reported or survived, and leaks nothing', async (verb) => {
  expect(await starve(verb, 1, { windows: verb !== 'ibv_alloc_pd' })).toBe(true)
  await expectHeld(held, `after ${verb}`)
})
