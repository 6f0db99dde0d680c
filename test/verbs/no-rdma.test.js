import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { runProgram } from '../support/program.js'

async function reportWith(env) {
  const { stdout, ...ending } = await runProgram(new URL('no-rdma.fixture.js', import.meta.url), [], { env })
  expect(ending).toMatchObject({ code: 0, stderr: '' })
  return JSON.parse(stdout)
}

test('without the addon there are no devices, and a channel says what is missing', async () => {
  expect(await reportWith({ RDMA_RPC_ADDON: '/missing/rdma_rpc.node' })).toEqual({
    devices: [],
    code: 'ENODEV',
    syscall: 'rdma_create_event_channel',
    message: expect.stringContaining('/missing/rdma_rpc.node does not exist'),
  })
})

test('without a usable rdma-core there are no devices, and a channel names the packages', async () => {
  const folder = mkdtempSync(join(tmpdir(), 'no-rdma-core-'))
  onTestFinished(() => rmSync(folder, { recursive: true }))
  writeFileSync(join(folder, 'libibverbs.so.1'), '')
  expect(await reportWith({ LD_LIBRARY_PATH: folder })).toEqual({
    devices: [],
    code: 'ENOENT',
    syscall: 'dlopen',
    message: expect.stringContaining('libibverbs1'),
  })
})
