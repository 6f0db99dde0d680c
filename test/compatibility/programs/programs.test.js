// Programs that were written against the last release, compiled against this build's declarations and run on it.
import { randomUUID } from 'node:crypto'
import { cpSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { describe, expect, onTestFinished, test } from 'vitest'
import { RELEASE_ROOT } from '../../../tools/setup/last-release.js'
import { ROOT } from '../../../tools/setup/programs.js'
import { runCompiler, runProgram } from '../../support/program.js'

// The nearest package.json decides what 'rdma-rpc' means, and this folder has none but the checkout's.
const copy = join(ROOT, 'build/programs-of-the-release')
rmSync(copy, { recursive: true, force: true })
for (const path of ['examples', 'test/support/program.js', 'tsconfig.base.json']) {
  cpSync(join(RELEASE_ROOT, path), join(copy, path), { recursive: true })
}
const { testApplications } = await import(join(copy, 'examples/applications.fixture.js'))

describe("the release's examples", () => {
  test('compile', async () => {
    expect(await runCompiler(join(copy, 'examples'))).toMatchObject({ code: 0, stdout: '' })
  })

  // With the release's own expectations.
  testApplications(() => `shm://example-${randomUUID()}`)
})

test.each([
  ['the last release', RELEASE_ROOT],
  ['this build', copy],
])('hand-built test doubles compile and run with %s', async (_, parent) => {
  const folder = join(parent, 'doubles')
  onTestFinished(() => rmSync(folder, { recursive: true }))
  cpSync(new URL('doubles.fixture.ts', import.meta.url), join(folder, 'src/doubles.ts'))
  writeFileSync(join(folder, 'tsconfig.json'), JSON.stringify({ extends: '../tsconfig.base.json' }))
  expect(await runCompiler(folder)).toMatchObject({ code: 0, stdout: '' })

  const { code, stdout, stderr } = await runProgram(pathToFileURL(join(folder, 'dist/doubles.js')))
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' })
  expect(stdout.trim().split('\n')).toEqual([
    'double of acme, in time: true',
    'Greeter/greet',
    'tcp://127.0.0.1:0 1 peer, 7 calls',
    'real of acme, in time: true 1 peer, 1 calls',
    'CANCELLED',
  ])
})
