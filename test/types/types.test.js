import { fileURLToPath } from 'node:url'
import { expect, test } from 'vitest'
import { runCompiler } from '../support/program.js'

test('the compiler accepts and refuses what contracts.fixture.ts says it does', async () => {
  expect(await runCompiler(fileURLToPath(new URL('.', import.meta.url)))).toMatchObject({ code: 0, stdout: '' })
})
