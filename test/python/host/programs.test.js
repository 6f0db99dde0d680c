import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { expect, test } from 'vitest'
import { PACKAGE, pythonEnvironment, pythonProgram } from '../../../tools/setup/python.js'
import { firstProgram, manual } from './example.fixture.js'

function python(...args) {
  const options = { cwd: PACKAGE, env: { ...process.env, ...pythonEnvironment() } }
  return promisify(execFile)(pythonProgram(), args, options).catch((failure) => failure)
}

test("the package's own tests pass", { timeout: 180_000 }, async () => {
  const { stdout, code } = await python('-m', 'pytest', '--quiet')
  expect(code, stdout).toBeUndefined()
})

test("the manual's first program runs, and the manual names every export", async () => {
  const { stdout, stderr } = await python('-c', `${firstProgram}\nimport rdma_rpc\nprint(*rdma_rpc.__all__)`)
  const [printed, exported] = stdout.split('\n')
  expect([printed, stderr]).toEqual(['(768,)', ''])
  expect(exported.split(' ').filter((name) => !new RegExp(`\`[^\`]*\\b${name}\\b`).test(manual))).toEqual([])
})
