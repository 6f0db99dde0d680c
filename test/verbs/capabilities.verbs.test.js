import { expect, test } from 'vitest'
import { connected } from './checks.fixture.js'

const hasAtomics = process.env.RDMA_RPC_TEST_ATOMICS !== '0'
const hasWindows = process.env.RDMA_RPC_TEST_WINDOWS !== '0'

test('atomics and windows work where the limits say so, and are refused with ENOTSUP elsewhere', async () => {
  const { client, server } = await connected()
  const { region } = await client.memory(8, { localWrite: true, bindWindows: hasWindows })
  const remote = await server.memory(8, { localWrite: true, remoteAtomic: hasAtomics })
  const add = async () => {
    client.queuePair.postFetchAdd({ id: 1, region }, remote.region, 1n)
    return (await client.completions.next()).status
  }
  const bind = async () => (await client.queuePair.bindWindow({ region }, { remoteRead: true })).registration

  expect(client.context.limits).toMatchObject({ atomics: hasAtomics, windows: hasWindows })
  expect(await add().catch(({ code }) => code)).toBe(hasAtomics ? 'SUCCESS' : 'ENOTSUP')
  expect(await bind().catch(({ code }) => code)).toBe(hasWindows ? 'window' : 'ENOTSUP')
})
