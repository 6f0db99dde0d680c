import { expect, test } from 'vitest'
import { hasWindows } from '../support/device.js'
import { range } from '../support/observe.js'
import { connected, thrownBy, verbsError } from './checks.fixture.js'

test('a small completion queue refuses requests rather than overrun, and poll() takes all that are ready', async () => {
  const { client, server } = await connected({ depth: 200, entries: 40 })
  const [{ region }, remote] = [await client.memory(8), await server.memory(8)]
  let posted = 0

  const error = thrownBy(() => {
    for (; posted < 200; posted++) client.queuePair.postWrite({ id: posted, region }, remote.region)
  })

  expect(error).toEqual(verbsError('ENOMEM', 'ibv_post_send', 'completion queue'))
  expect(posted).toBeGreaterThanOrEqual(40)
  const polled = []
  await expect.poll(() => polled.push(...client.completions.poll())).toBe(posted)
  expect(polled).toEqual(range(posted).map((id) => ({ id, status: 'SUCCESS', operation: 'write', byteLength: 8 })))
})

if (hasWindows) {
  test("a peer cannot write past a window's end, even on a device that checks only the bounds of regions", async () => {
    const { client, server } = await connected()
    const [local, owned] = [await client.memory(8), await server.memory(64, { localWrite: true, bindWindows: true })]
    local.bytes.fill(1)
    const { addr, rkey } = await server.queuePair.bindWindow({ region: owned.region, length: 8 }, { remoteWrite: true })

    client.queuePair.postWrite({ id: 1, region: local.region }, { addr: addr + 1n, rkey })

    expect((await client.completions.next()).status).toBe('REM_ACCESS_ERR')
    expect(owned.bytes).toEqual(new Uint8Array(64))
  })
}
