import { expect, test } from 'vitest'
import { localServer, runProgram } from '../support/index.js'
import { busy } from './greedy-client.fixture.js'
import { lastRelease } from './last-release.js'

test.each([
  ['compute', 'overloaded'],
  ['hold', 'maxMemoryBytes'],
])('a client of the last release that overdoes %s is refused like any other', async (name, why) => {
  const server = await localServer({ maxMemoryBytes: 2 ** 22 })
  server.add(busy, {
    compute() {
      for (const end = performance.now() + 100; performance.now() < end; );
    },
    hold: () => new Promise(() => {}),
  })
  const { stdout } = await runProgram(
    new URL('greedy-client.fixture.js', import.meta.url),
    [server.address, name],
    lastRelease,
  )
  expect(stdout).toMatch(new RegExp(`^RESOURCE_EXHAUSTED .*${why}`))
})
