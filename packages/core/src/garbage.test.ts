import { execFileSync } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { expect, test } from 'vitest'

const program = fileURLToPath(new URL('garbage.fixture.js', import.meta.url))
const run = (kibibytes, ...flags) =>
  JSON.parse(execFileSync(process.execPath, [...flags, program, kibibytes], { encoding: 'utf8' }))

test.each([16, 1024])('buffers of %i KiB are collected before V8 would, and the program is given no `gc`', (size) => {
  const { youngCollections, ...rest } = run(size)
  // V8 alone would run one for each 32 MiB.
  expect(youngCollections).toBeGreaterThan(400 / 32 + 4)
  expect(rest).toMatchObject({ isKeptIntact: true, exposed: ['undefined', 'undefined'], flagsSet: 2 })
})

test('small arrays set no flag', () => {
  expect(run(15).flagsSet).toBe(0)
})

test('a process whose flags are frozen lives on', () => {
  expect(run(1024, '--freeze-flags-after-init')).toMatchObject({ isKeptIntact: true, flagsSet: 0 })
})

test('a worker sets no flag', () => {
  const start = `new (require('node:worker_threads').Worker)(${JSON.stringify(program)}, { argv: [1024], execArgv: [] })`
  const printed = execFileSync(process.execPath, ['--eval', start], { encoding: 'utf8' })
  expect(JSON.parse(printed)).toMatchObject({ isKeptIntact: true, flagsSet: 0 })
})

test('a program that has asked for `gc` keeps it', () => {
  expect(run(1024, '--expose-gc')).toMatchObject({ exposed: ['function', 'function'], flagsSet: 0 })
})
