import { EventEmitter, once } from 'node:events'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { expect, test } from 'vitest'
import { GuestWorker } from './guest-worker.js'

const OPTIONS = { distPath: '/vitest', execArgv: [], env: {} }

test('answers before the guest has booted, and holds requests until its process has started', async () => {
  const sent = []
  const inGuest = Object.assign(new EventEmitter(), {
    send: ({ type }) => sent.push(type),
    result: new Promise(() => {}),
  })
  let finishBoot
  const worker = new GuestWorker(OPTIONS, new Promise((resolve) => (finishBoot = resolve)))
  const heard = []
  worker.on('message', ({ type }) => heard.push(type))

  await worker.start()
  worker.send({ type: 'start' })
  worker.send({ type: 'run' })
  expect(heard).toEqual(['started'])

  finishBoot({ start: () => inGuest })
  await nextTurn()
  expect(sent).toEqual(['start'])

  inGuest.emit('message', { type: 'started' })
  inGuest.emit('message', { type: 'testfileFinished' })
  expect(sent).toEqual(['start', 'run'])
  expect(heard).toEqual(['started', 'testfileFinished'])
})

test('reports a boot that fails', async () => {
  const failure = new Error('The guest stopped by itself')
  const worker = new GuestWorker(OPTIONS, Promise.reject(failure))

  worker.send({ type: 'start' })

  expect(await once(worker, 'error')).toEqual([failure])
})
