import { createRequire } from 'node:module'
import { fileURLToPath, pathToFileURL } from 'node:url'
import { expect, test } from 'vitest'
import { runProgram } from '../support/program.js'

test('the compiler accepts and refuses what contracts.fixture.ts says it does', async () => {
  const compiler = new URL('bin/tsc', pathToFileURL(createRequire(import.meta.url).resolve('typescript/package.json')))
  const project = fileURLToPath(new URL('tsconfig.json', import.meta.url))
  expect(await runProgram(compiler, ['--project', project])).toMatchObject({ code: 0, stdout: '' })
})
