import { execFileSync } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { expect, test } from 'vitest'

const program = fileURLToPath(new URL('garbage.fixture.js', import.meta.url))
const run = (...flags: string[]) =>
  JSON.parse(execFileSync(process.execPath, [...flags, program], { encoding: 'utf8' }))

test('received buffers are collected before V8 would do so, and the program is given no `gc`', () => {
  const { youngCollections, ...rest } = run()
  // V8 alone would run one for each 32 MiB.
  expect(youngCollections).toBeGreaterThan(400 / 32 + 4)
  expect(rest).toEqual({ isKeptIntact: true, exposed: ['undefined', 'undefined'] })
})

test('a program that has asked for `gc` keeps it', () => {
  expect(run('--expose-gc').exposed).toEqual(['function', 'function'])
})
