import { pathToFileURL } from 'node:url'
import { expect, test } from 'vitest'
import { localAddresses, NPM_INSTALL, ROOT, succeededOn, useProject } from './project.fixture.js'

const project = useProject()

test('the last commit installs from a git URL, which builds the packages and the addon', async () => {
  await project.run('npm', [...NPM_INSTALL, `git+${pathToFileURL(ROOT)}`], { TURBO_TELEMETRY_DISABLED: '1' })

  for (const program of ['import.mjs', 'require.cjs']) {
    expect(await project.roundTrips(program, localAddresses())).toEqual(['tcp', 'shm', 'shm'].map(succeededOn))
  }
  const address = await project.serve('tcp://127.0.0.1:0')
  expect(await project.run(project.command, ['call', address, 'Greeter/greet', '"git"'])).toContain('Hello, git!')
})
