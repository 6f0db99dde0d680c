import { beforeAll, expect, test } from 'vitest'
import { expectHeld, FALLIBLE_VERBS, heldAfterTour, starve } from './starve.js'

let held
beforeAll(async () => {
  held = await heldAfterTour()
})

test.each(FALLIBLE_VERBS)('ENOMEM from the first %s is reported or survived, and leaks nothing', async (verb) => {
  expect(await starve(verb, 1, { windows: verb !== 'ibv_alloc_pd' })).toBe(true)
  await expectHeld(held, `after ${verb}`)
})
