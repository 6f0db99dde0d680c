import { execFileSync } from 'node:child_process'
import { afterEach, beforeEach, expect, test, vi } from 'vitest'

beforeEach(() => void vi.resetModules())
afterEach(() => {
  vi.unstubAllEnvs()
  delete process.versions.bun
  delete process.versions.deno
  delete process.versions.electron
})

test('the addon loads once', async () => {
  const { addonProblem, loadAddon } = await import('./addon.js')
  expect(addonProblem()).toBeUndefined()
  expect(loadAddon()).toBe(loadAddon())
})

test.each([
  ['is missing', '/nowhere/rdma_rpc.node', /does not exist. Correct or unset RDMA_RPC_ADDON, or use tcp/],
  ['is no library', import.meta.filename, /ELF/],
])('an addon that %s is UNAVAILABLE, but only on use', async (_, path, message) => {
  vi.stubEnv('RDMA_RPC_ADDON', path)
  const { addonProblem, listenShm } = await import('./index.js')
  expect(addonProblem()).toMatchObject({ code: 'UNAVAILABLE', message: expect.stringMatching(message) })
  await expect(listenShm('name', {})).rejects.toBe(addonProblem())
})

test.each(['Bun', 'Deno', 'Electron'])('%s is told that the addon needs Node.js', async (runtime) => {
  process.versions[runtime.toLowerCase()] = '2.0.0'
  const { loadAddon } = await import('./addon.js')
  expect(loadAddon).toThrow(`it needs Node.js, and this is ${runtime}`)
})

test('under the permission model, the remedy is the flag that allows addons', () => {
  const flag = process.allowedNodeEnvironmentFlags.has('--permission') ? '--permission' : '--experimental-permission'
  const program = "import('@rdma-rpc/native').then(({ addonProblem }) => console.log(addonProblem().message))"
  const message = execFileSync(process.execPath, [flag, '--allow-fs-read=*', '--no-warnings', '-e', program])
  expect(String(message)).toMatch(/addons is disabled\. Start Node.js with --allow-addons/)
})
