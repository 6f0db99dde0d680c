import { expect, test } from 'vitest'
import { freeName, runClient, startCluster } from '../../cluster/cluster.fixture.js'
import { lastRelease } from '../last-release.js'

test.each([
  ['shm', freeName(), ['shm 1', 'shm 1', 'shm 1', 'shm 1']],
  ['auto', 'auto://127.0.0.1:0', ['shm 1', 'shm 1', 'shm 2', 'shm 2']],
])("a cluster on %s serves the last release's clients, which cannot be sent on", async (_, address, expected) => {
  expect(await runClient((await startCluster(address, 2)).address, lastRelease)).toEqual(expected)
})
