// What could take a process down runs in one of its own. Each program prints a line for every scenario that it got
// through, and must then exit by itself.
import { expect, it } from 'vitest'
import { runProgram } from '../../support/index.js'
import { scenarios as callbacks } from './callbacks.fixture.js'
import { scenarios as views } from './views.fixture.js'
import { scenarios as workers } from './workers.fixture.js'

it.each(Object.entries({ callbacks, views, workers }))('a process survives its %s', async (name, scenarios) => {
  const outcome = await runProgram(new URL('./main.fixture.js', import.meta.url), [name], { execArgv: ['--expose-gc'] })
  const stdout = Object.keys(scenarios).join('\n')
  const stderr = outcome.stderr.replace(/^.*"The logger threw\."}\n/gm, '')
  expect({ ...outcome, stdout: outcome.stdout.trim(), stderr }).toEqual({ code: 0, signal: null, stdout, stderr: '' })
})
