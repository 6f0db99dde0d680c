import { expect, test } from 'vitest'
import { runProgram } from '../support/program.js'
import { CARDS, cardEnvironment } from './profiles.js'

test('the verbs API sends on a port that does not report its largest message', async () => {
  const outcome = await runProgram(new URL('verbs-api.fixture.js', import.meta.url), [], {
    env: cardEnvironment(CARDS.mana),
  })
  expect(outcome).toMatchObject({ code: 0, stdout: 'SUCCESS hello\n' })
})
