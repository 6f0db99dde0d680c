import { execFileSync } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { expect, test } from 'vitest'

const program = fileURLToPath(new URL('garbage.fixture.js', import.meta.url))
const run = (mebibytes, ...flags) =>
  JSON.parse(execFileSync(process.execPath, [...flags, program, mebibytes], { encoding: 'utf8' }))

test('received buffers are collected before V8 would do so, and the program is given no `gc`', () => {
  const { youngCollections, ...rest } = run(1)
  // V8 alone would run one for each 32 MiB.
  expect(youngCollections).toBeGreaterThan(400 / 32 + 4)
  expect(rest).toMatchObject({ isKeptIntact: true, exposed: ['undefined', 'undefined'] })
})

test('V8 no longer counts a dead buffer when the next is made, and so starts no full collection', () => {
  const { mostCountedBytes, fullCollections } = run(16)
  expect(mostCountedBytes).toBeLessThan(32 * 2 ** 20)
  expect(fullCollections).toBeLessThan(4)
})

test('a program that has asked for `gc` keeps it', () => {
  expect(run(1, '--expose-gc').exposed).toEqual(['function', 'function'])
})
