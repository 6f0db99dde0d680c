import { expect, test } from 'vitest'
import { hostDeviceAddress } from './setup/host-device.js'
import { outputOn, start } from './start.fixture.js'

test('prints the results and the latency on every transport of this machine', async () => {
  const stdout = expect.stringMatching(outputOn(...(hostDeviceAddress() ? ['rdma'] : []), 'shm', 'tcp'))
  expect(await start([])).toMatchObject({ code: 0, stdout })
})

test('without an addon it runs on tcp and says why', async () => {
  expect(await start([], { RDMA_RPC_ADDON: '/no/such/addon' })).toEqual({
    code: 0,
    stdout: expect.stringMatching(outputOn('tcp')),
    stderr: expect.stringContaining('/no/such/addon does not exist'),
  })
})

test.each([
  ['udp://127.0.0.1:0', 'udp://'],
  ['--fast', 'Usage: npm start'],
])('refuses %s', async (argument, reason) => {
  expect(await start([argument])).toEqual({ code: 1, stdout: '', stderr: expect.stringContaining(reason) })
})
