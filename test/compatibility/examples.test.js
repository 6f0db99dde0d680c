// Programs that were written against the last release, compiled against this build's declarations and run on it.
import { randomUUID } from 'node:crypto'
import { rmSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { extractRelease } from '../../tools/setup/last-release.js'
import { ROOT } from '../../tools/setup/programs.js'
import { runCompiler } from '../support/program.js'

// The nearest package.json decides what 'rdma-rpc' means, and this folder has none but the checkout's.
const copy = join(ROOT, 'build/programs-of-the-release')
rmSync(copy, { recursive: true, force: true })
extractRelease(copy, ['examples', 'test/support', 'tsconfig.base.json'])
const { testApplications } = await import(join(copy, 'examples/applications.fixture.js'))

describe("the release's examples", () => {
  test('compile', async () => {
    expect(await runCompiler(join(copy, 'examples'))).toMatchObject({ code: 0, stdout: '' })
  })

  // With the release's own expectations.
  testApplications(() => `shm://example-${randomUUID()}`)
})
