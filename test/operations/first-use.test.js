import { expect, test } from 'vitest'
import { runProgram } from '../support/program.js'

test.each(['pool', 'addon'])('a lack of descriptors at the first use of the %s is named, and passes', async (what) => {
  const { stdout } = await runProgram(new URL('first-use.fixture.js', import.meta.url), [what])
  expect(JSON.parse(stdout)).toEqual([expect.stringMatching(/^RESOURCE_EXHAUSTED: .*ulimit -n/), 'works'])
})
