import { beforeAll, expect, test } from 'vitest'
import { expectHeld, FALLIBLE_VERBS, heldAfterTour, settingsFor, starve } from './starve.js'

let held
beforeAll(async () => {
  held = await heldAfterTour()
})

test.each(FALLIBLE_VERBS)('ENOMEM from the first %s is reported or survived, and leaks nothing', async (verb) => {
  expect(await starve(verb, 1, settingsFor(verb))).toBe(true)
  await expectHeld(held, `after ${verb}`)
})
