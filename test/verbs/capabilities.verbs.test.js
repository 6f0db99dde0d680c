import { expect, test } from 'vitest'
import { hasAtomics, hasSharedReceives, hasWindows } from '../support/device.js'
import { connected } from './checks.fixture.js'

test('atomics, windows and shared receive queues work where the limits say so, and are refused with ENOTSUP elsewhere', async () => {
  const { client, server } = await connected()
  const { region } = await client.memory(8, { localWrite: true, bindWindows: hasWindows })
  const remote = await server.memory(8, { localWrite: true, remoteAtomic: hasAtomics })
  const add = async () => {
    client.queuePair.postFetchAdd({ id: 1, region }, remote.region, 1n)
    return (await client.completions.next()).status
  }
  const bind = async () => (await client.queuePair.bindWindow({ region }, { remoteRead: true })).registration
  const share = async () => client.domain.createSharedReceiveQueue(1).depth

  expect(client.context.limits.maxSharedReceives > 0).toBe(hasSharedReceives)
  expect(await share().catch(({ code }) => code)).toBe(hasSharedReceives ? 1 : 'ENOTSUP')
  expect(client.context.limits).toMatchObject({ atomics: hasAtomics, windows: hasWindows })
  expect(await add().catch(({ code }) => code)).toBe(hasAtomics ? 'SUCCESS' : 'ENOTSUP')
  expect(await bind().catch(({ code }) => code)).toBe(hasWindows ? 'window' : 'ENOTSUP')
})
