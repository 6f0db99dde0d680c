import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { isDeepStrictEqual } from 'node:util'
import { RpcError } from 'rdma-rpc'
import { failCall, readPanel } from './panel.js'
import { tour } from './tour.js'

/** Every verb that can fail. Those that only destroy or acknowledge something allocate nothing. */
export const FALLIBLE_VERBS = [
  ...['ibv_get_device_list', 'ibv_alloc_pd', 'ibv_reg_mr', 'ibv_alloc_mw'],
  ...['ibv_create_comp_channel', 'ibv_create_cq', 'ibv_post_send', 'ibv_post_recv'],
  ...['ibv_create_srq', 'ibv_post_srq_recv'],
  ...['ibv_poll_cq', 'ibv_req_notify_cq', 'ibv_get_cq_event'],
  ...['rdma_create_event_channel', 'rdma_get_cm_event', 'rdma_create_id', 'rdma_set_option', 'rdma_bind_addr'],
  ...['rdma_listen', 'rdma_resolve_addr', 'rdma_resolve_route', 'rdma_create_qp', 'rdma_connect', 'rdma_accept'],
  ...['rdma_reject', 'rdma_disconnect'],
]

/** The smallest queues keep the number of posted receives, and so of places to fail at, low. */
const rdma = { queueDepth: 2 }

/** Those under which the tour calls that verb. */
export function settingsFor(verb) {
  return { windows: verb !== 'ibv_alloc_pd', sharedReceiveQueue: verb !== 'ibv_post_recv' }
}

/**
 * Takes the tour with one call failing. It may get through, or fail with an error that a caller can act on.
 * Resolves to false if the tour makes fewer than `nth` such calls, in which case it must get through.
 */
export async function starve(verb, nth, settings) {
  failCall(verb, nth)
  const error = await tour({ rdma: { ...rdma, ...settings }, poll: 'event' }).then(
    () => undefined,
    (thrown) => thrown,
  )
  const hasFailed = readPanel().countdown === 0
  failCall('', 0)
  const isFitting = error instanceof RpcError && ['RESOURCE_EXHAUSTED', 'UNAVAILABLE'].includes(error.code)
  if (error !== undefined && !(hasFailed && isFitting)) {
    throw new Error(`With call ${nth} of ${verb} set to fail, the tour ended with ${error}`, { cause: error })
  }
  return hasFailed
}

/** What the process keeps on the device for good, after a tour. A link is freed a moment after its connection ends. */
export async function heldAfterTour() {
  await tour()
  for (let tries = 0; tries < 100; tries++) {
    const before = held()
    await sleep(300)
    if (before.lockedBytes === 0 && isDeepStrictEqual(held(), before)) break
  }
  return { ...held(), lockedBytes: 0 }
}

export async function expectHeld(expected, when) {
  for (let tries = 0; tries < 3000 && !isDeepStrictEqual(held(), expected); tries++) await sleep(10)
  assert.deepEqual(held(), expected, `Something leaked ${when}: ${JSON.stringify(held())}`)
}

function held() {
  const { objects, lockedBytes } = readPanel()
  return { objects, lockedBytes }
}
