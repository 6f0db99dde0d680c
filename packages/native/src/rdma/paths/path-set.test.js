import { expect, test } from 'vitest'
import { PathSet } from './path-set.js'

test('a path may join a connection only between its first grant and the start of its close', () => {
  const first = { memory: { chunkBytes: 2 ** 20, chunksInFlight: 4 }, isEnding: false }
  const paths = new PathSet(first, { cards: 2 })
  expect(paths.admit(1)).toMatch(/no use for a further path/)
  paths.share({}, { byteLength: 8 }, 'w')
  expect(paths.admit(1)).toBeTypeOf('function')
  first.isEnding = true
  expect(paths.admit(2)).toBe('the connection is closing.')
})
