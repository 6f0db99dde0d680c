import { expect, test } from 'vitest'
import { parseList } from './numa.js'

test("reads the kernel's lists of processors", () => {
  expect(parseList('0-2,8,64-65')).toEqual([0, 1, 2, 8, 64, 65])
  expect(parseList('')).toEqual([])
})
