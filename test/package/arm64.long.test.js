import { beforeAll, expect, test } from 'vitest'
import { prepareArm64Node } from '../../tools/setup/arm64.js'
import { localAddresses, ROOT, run, succeededOn, useProject } from './project.fixture.js'

const project = useProject()
let emulated

beforeAll(async () => {
  await run('npm', ['run', 'prepack'], ROOT, { CI: 'true' })
  await project.installTarball()
  const [emulator, ...node] = prepareArm64Node()
  emulated = (...args) => project.run(emulator, [...node, ...args])
})

test("Node.js for arm64 calls and reads on every local link, with the tarball's addon", async () => {
  expect(await emulated('--print', 'process.arch')).toBe('arm64\n')
  const outcomes = JSON.parse(await emulated('import.mjs', ...localAddresses()))
  expect(outcomes).toEqual(['tcp', 'shm', 'shm'].map(succeededOn))
})

test('it shares memory with a server of this machine', async () => {
  const address = await project.serve(localAddresses()[1])
  expect(await emulated(project.command, 'call', address, 'Greeter/greet', '"arm"')).toContain('Hello, arm!')
})
