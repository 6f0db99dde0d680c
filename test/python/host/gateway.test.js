// examples/python, as `npm run gateway` starts it.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { ROOT } from '../../../tools/setup/programs.js'
import { collect } from '../../support/index.js'
import { expectPrediction, startGateway } from './example.fixture.js'
import { generate } from './generated/generated.fixture.js'

const SENTENCE = 'the quick brown fox jumps over a lazy dog'

// The test run has built the example already, and a build would rewrite files under the other tests.
const start = () => startGateway([join(ROOT, 'tools/gateway.js'), '0'], { ...process.env, RDMA_RPC_NO_BUILD: '1' })
const pathOf = (route, text, more) => `/${route}?${new URLSearchParams({ text, ...more })}`

test('its Python contract is what the command generates today', async () => {
  const committed = readFileSync(join(ROOT, 'examples/python/model_rpc.py'), 'utf8')
  expect(committed).toBe(await generate(join(ROOT, 'examples/dist/python/contract.js')))
})

test('it predicts, streams, refuses, cancels, and traces a request through both languages', async () => {
  const gateway = await start()
  const printed = () => gateway.printed.join('\n')
  expect(gateway.transport).toBe('shm')
  await expectPrediction(gateway)
  await expect.poll(printed).toMatch(/^trace (\w{32}) gateway Model\/predict OK/m)
  const [, traceId] = /^trace (\w{32}) gateway/m.exec(printed())
  await expect.poll(printed).toContain(`trace ${traceId} worker Model/predict OK`)

  const short = await gateway.open(pathOf('generate', 'Two workers', { maxTokens: 6 }))
  expect((await collect(short.lines)).map(({ token }) => token).join('')).toBe(' share')

  const unknown = { status: 400, message: 'The model has never seen the byte 33.' }
  const paths = [pathOf('predict', 'hi!'), pathOf('generate', 'hi!'), '/generate?maxTokens=-1', '/']
  expect(await Promise.all(paths.map(gateway.ask))).toMatchObject([unknown, unknown, { status: 400 }, { status: 404 }])

  const endless = await gateway.open('/generate?maxTokens=60000')
  endless.leave()
  await expect.poll(printed).toContain('Stopped generating')
  await gateway.stop()
})

test('when a worker is killed under load, no prediction fails, and its streams end with UNAVAILABLE', async () => {
  const gateway = await start()
  // Each stream goes to the worker with the fewest open calls, so each worker gets two.
  const streams = []
  for (let count = 0; count < 4; count++) streams.push(await gateway.open('/generate?maxTokens=60000'))
  const progress = streams.map(({ lines }) => {
    const seen = { tokens: 0, error: undefined }
    const read = async () => {
      for await (const { error } of lines) Object.assign(seen, { tokens: seen.tokens + 1, error })
    }
    // The surviving streams are cut off when the test ends.
    read().catch(() => {})
    return seen
  })

  const [victim] = gateway.workerPids
  let answered = 0
  async function predictInTurn(length) {
    for (let count = 0; count < 30; count++) {
      const answer = await gateway.ask(pathOf('predict', SENTENCE.slice(0, length)))
      expect(answer).toMatchObject({ status: 200, next: SENTENCE[length] })
      if (++answered !== 100) continue
      // A stopped worker cannot answer, so calls are certain to be open on it when it dies.
      process.kill(victim, 'SIGSTOP')
      setTimeout(() => process.kill(victim, 'SIGKILL'), 100)
    }
  }
  await Promise.all(Array.from({ length: 16 }, (_, lane) => predictInTurn(10 + lane)))

  const errors = () => progress.map(({ error }) => error).sort()
  await expect.poll(errors).toEqual(['UNAVAILABLE', 'UNAVAILABLE', undefined, undefined])
  const survivor = progress.find(({ error }) => error === undefined)
  await expect.poll(() => survivor.tokens).toBeGreaterThan(survivor.tokens)
})
