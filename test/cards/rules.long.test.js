import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { describe, expect, test } from 'vitest'
import { CARDS, cardEnvironment, OFFENDER } from './profiles.js'

const { mlx5, e810, bnxt_re, erdma, mana, tiny } = CARDS

async function commit(offence, profile) {
  const env = { RDMA_RPC_TEST_HOST: process.env.RDMA_RPC_TEST_HOST, ...(profile && cardEnvironment(profile)) }
  const { stdout, stderr } = await promisify(execFile)(OFFENDER, [offence], { env })
  return { outcome: stdout.trim(), rules: [...new Set(stderr.match(/^[a-z-]+(?=: )/gm))] }
}

describe('the card layer', () => {
  test.each(Object.keys(CARDS))('lets a correct program run as %s', async (name) => {
    expect(await commit('nothing', CARDS[name])).toEqual({ outcome: 'worked', rules: [] })
  })

  test.each([
    ['never-poll', 'send-slots', mlx5],
    ['never-signal', 'signalling', mlx5],
    ['overfill-receives', 'receive-slots', mlx5],
    ['reuse-send-buffer', 'buffer-reuse', mlx5],
    ['inline-unasked', 'inline-size', mana],
    ['nothing', 'fork-safety', { copiesOnFork: false }],
    ['scatter-read', 'scatter', erdma],
    ['scatter-receive', 'scatter', erdma],
    ['immediate-data', 'optional-verb', e810],
    ['send-with-invalidate', 'optional-verb', mana],
    ['shared-receive-queue', 'optional-verb', e810],
    ['resize-cq', 'optional-verb', erdma],
    ['assume-windows', 'no-windows', erdma],
    ['bind-too-much', 'window-size', mlx5],
    ['destroy-under-window', 'destroy-order', mlx5],
    ['assume-atomics', 'no-atomics', e810],
    ['large-cq', 'cq-size', mana],
    ['deep-queue', 'queue-depth', { queueDepth: tiny.queueDepth }],
    ['large-region', 'region-size', { regionBytes: 65_536 }],
    ['large-message', 'message-size', { messageBytes: 2048 }],
    ['many-reads', 'read-depth', mlx5],
    ['small-cq', 'cq-overrun', mlx5],
    ['deregister-early', 'memory-in-use', mlx5],
    ['read-into-local-memory', 'read-sink', erdma],
    ['server-sends-first', 'client-first', erdma],
    ['send-before-receive', 'no-receive', erdma],
  ])('catches %s, which passes on Soft-RoCE, as %s', async (offence, rule, profile) => {
    const [bare, checked] = await Promise.all([commit(offence), commit(offence, profile)])
    expect(bare).toEqual({ outcome: 'worked', rules: [] })
    expect(checked.rules).toEqual([rule])
  })

  // A correct program meets these too, and copes. So the layer acts as the card does, and blames no one.
  test.each([
    ['assume-inline-size', e810],
    ['trust-window-flag', bnxt_re],
    ['poll-after-destroy', mlx5],
    ['trust-failed-completion', mlx5],
    ['share-tcp-port', erdma],
    ['register-twice', { lockedBytes: 400 * 1024 }],
    ['forget-rings', { lockedBytes: 400 * 1024 }],
    ['assume-rc', { rc: false }],
  ])('fails %s, which passes on Soft-RoCE', async (offence, profile) => {
    const [bare, checked] = await Promise.all([commit(offence), commit(offence, profile)])
    expect(bare).toEqual({ outcome: 'worked', rules: [] })
    expect(checked).toEqual({ outcome: 'failed', rules: [] })
  })

  test('keeps late completions where the profile does', async () => {
    expect((await commit('poll-after-destroy', erdma)).outcome).toBe('worked')
  })

  test('reports a refused post with the sign of the profile', async () => {
    const results = await Promise.all([mlx5, bnxt_re, erdma].map((card) => commit('expect-positive-error', card)))
    expect(results.map(({ outcome }) => outcome)).toEqual(['worked', 'failed', 'failed'])
  })

  test('stops a chain at the request that it refuses', async () => {
    expect(await commit('repost-whole-chain', mlx5)).toEqual({ outcome: 'failed', rules: ['scatter'] })
  })
})

// Its body passes, so only watch.js can fail it. The offender inherits this run's profile and panel.
test.fails('a rule that any process breaks fails the test that is running', async () => {
  await promisify(execFile)(OFFENDER, ['never-signal']).catch(() => {})
})
