import { expect, test } from 'vitest'
import { readPanel } from './panel.js'
import { CARDS, EFA } from './profiles.js'
import { runAs } from './run.js'
import { tour } from './tour.js'

// More at once than the link has buffers or work slots.
const load = { rounds: 40, transferBytes: 200_000 }

test('calls, grants, transfers and atomics keep the rules of mlx5', async () => {
  expect(await tour(load)).toBe(true)
})

test('a sender that finds a shared receive queue empty is told to wait 0.64 ms', async () => {
  await tour()
  expect(readPanel().rnrTimer).toBe(12)
})

test('regions have relaxed ordering only on request', async () => {
  const relaxedOrdering = 1 << 20
  expect(readPanel().accessFlags & relaxedOrdering).toBe(0)
  await tour({ rdma: { relaxedOrdering: true } })
  expect(readPanel().accessFlags & relaxedOrdering).toBe(relaxedOrdering)
})

// One process for the limits of both. The long tests run the whole conformance suite under every profile.
test('they keep the rules of erdma too, within the limits of the tiny card', async () => {
  expect(await runAs({ ...CARDS.erdma, ...CARDS.tiny }, 'tour', load)).toBe(true)
})

test('they keep the rules of mana, which ignores the inline flag, on a kernel that needs ibv_fork_init', async () => {
  expect(await runAs({ ...CARDS.mana, copiesOnFork: false }, 'tour', load)).toBe(false)
})

test('a device without RC queue pairs is refused with the reason, and auto:// does without it', async () => {
  const refusal = { code: 'UNAVAILABLE', message: expect.stringMatching(/no reliable connected.*EFA.*tcp:\/\//) }
  expect(await runAs(EFA, 'refusals')).toEqual({ listening: refusal, connecting: refusal, transport: 'shm' })
})
