import { expect, test } from 'vitest'
import { CARDS } from './profiles.js'
import { runAs } from './run.js'

const run = (quirks, name, argument) => runAs({ ...CARDS.mlx5, ...quirks }, name, argument, './quirks.fixture.js')

test('a bind that the card refuses names the remedy, and later connections do without windows', async () => {
  expect(await run({ windows: 'unbindable' }, 'unbindableWindows')).toEqual({
    first: expect.stringMatching(/could not be bound.*MW_BIND_ERR.*windows: false/),
    second: 'ok',
  })
})

test.each([
  [{ windows: true }, /^new key$/],
  [{ windows: false }, /ended: the device reused the key of a grant that was revoked by force/],
  [{ windows: false, isForgiven: true }, /^same key$/],
])('a key that was revoked by force opens no later grant: %j', async (options, outcome) => {
  expect(await run({ reusesKeys: true }, 'reusedKey', options)).toMatch(outcome)
})

test('a pool is not pinned for a device whose ports are down', async () => {
  expect(await run({ portUp: false }, 'registerPool')).toBe(0)
})

test('kept regions have no remote rights, and give way at the locked-memory limit', async () => {
  const limit = 2 * 2 ** 20
  const remoteRead = 4
  // The one remote right is that of the grant that was read.
  expect(await run({ lockedBytes: limit }, 'cacheAtLimit', { limit })).toEqual({ remoteFlags: remoteRead, grant: 'ok' })
})
