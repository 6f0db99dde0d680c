import { expect, onTestFinished } from 'vitest'
import { allocate, closeEnd, connectEnds, quietPool } from './connections.fixture.js'

export function verbsError(code, syscall, message = '') {
  return expect.objectContaining({ code, syscall, message: expect.stringMatching(message) })
}

export function thrownBy(action) {
  try {
    action()
  } catch (error) {
    return error
  }
  return expect.unreachable('It succeeded, but was expected to throw.')
}

export function closedAfterTest(resource) {
  onTestFinished(() => resource.close())
  return resource
}

/** Two connected ends and a pool, for one test. `end.memory(length, access)` registers a new block. */
export async function connected(options) {
  const pool = closedAfterTest(await quietPool(options?.poolBytes))
  const ends = await connectEnds(options)
  for (const end of Object.values(ends)) {
    end.memory = (length, access) => allocate(pool, end, length, access)
    onTestFinished(() => closeEnd(end))
  }
  return { ...ends, pool }
}
