import { expect, test } from 'vitest'
import { outputOn, start } from './start.fixture.js'

test('finds the device by itself and runs on it', async () => {
  const result = await start([], { RDMA_RPC_TEST_HOST: '' })
  expect(result).toMatchObject({ code: 0, stdout: expect.stringMatching(outputOn('rdma', 'shm', 'tcp')) })
})
