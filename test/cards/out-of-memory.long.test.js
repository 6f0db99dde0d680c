import { beforeAll, describe, expect, test } from 'vitest'
import { CARDS } from './profiles.js'
import { runAs } from './run.js'
import { expectHeld, FALLIBLE_VERBS, heldAfterTour, settingsFor, starve } from './starve.js'

/** Only polling makes more calls than this, as many as the timing leads to. */
const MOST_CALLS = 40

let held
beforeAll(async () => {
  held = await heldAfterTour()
})

describe.each([
  ['with windows', true, FALLIBLE_VERBS.filter((verb) => verb !== 'ibv_alloc_pd')],
  ['without windows', false, ['ibv_alloc_pd', 'ibv_reg_mr', 'ibv_post_send']],
])('%s', (_, windows, verbs) => {
  test.each(verbs)('ENOMEM from each %s in turn is reported or survived, and leaks nothing', async (verb) => {
    let nth = 1
    for (
      ;
      nth <= MOST_CALLS &&
      (await starve(verb, nth, { ...settingsFor(verb), windows, ...(!windows && { sharedReceiveQueue: false }) }));
      nth++
    ) {
      await expectHeld(held, `after call ${nth} of ${verb}`)
    }
    expect(nth).toBeGreaterThan(1)
  })
})

test.each([
  ['rdma_get_devices', 1],
  ['rdma_get_devices', 2],
  ['ibv_query_device', 1],
  ['ibv_query_port', 1],
  ['ibv_alloc_pd', 1],
  ['ibv_alloc_pd', 2],
  ['ibv_alloc_mw', 1],
])('ENOMEM from %s, call %i, in opening the device leaves it usable', async (verb, nth) => {
  expect(await runAs(CARDS.mlx5, 'starveAtStart', { verb, nth })).toBe(true)
})

test('80 connection ends fit the default locked-memory limit with their rings, and closing one makes room', async () => {
  const { fitted, ...rest } = await runAs({ ...CARDS.mlx5, lockedBytes: 8 * 2 ** 20 }, 'fillLockedMemory')
  expect(fitted * 2).toBeGreaterThanOrEqual(80)
  const refusal = { code: 'RESOURCE_EXHAUSTED', message: expect.stringMatching(/locked.memory/) }
  expect(rest).toEqual({ refusal, lockedBytes: 0 })
})
