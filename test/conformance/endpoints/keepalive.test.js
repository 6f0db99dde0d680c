import { setTimeout as sleep } from 'node:timers/promises'
import { expect, test } from 'vitest'
import { dial, failureOf, link } from '../../support/index.js'
import { eagerly, localWorker, nextEvent, stall, workerProcess } from './endpoints.fixture.js'
import { worker } from './worker.fixture.js'

const keepalive = { intervalMs: 50, timeoutMs: link === 'rdma' ? 3000 : 1000 }

test('a stopped server is found and later reconnected; without keepalive it only stalls the sender', async () => {
  const server = await workerProcess()
  const watchful = await dial(server.address, { keepalive, reconnect: eagerly })
  const trusting = await dial(server.address, { keepalive: false })
  expect(trusting.stats().creditStalls).toBe(0)
  server.process.signal('SIGSTOP')
  const waiting = trusting.client(worker).name(new Uint8Array((link === 'rdma' ? 1 : 32) << 20))
  const error = await failureOf(watchful.client(worker).name())
  expect(error).toMatchObject({ code: 'UNAVAILABLE', message: expect.stringContaining('keepalive') })
  expect([watchful.peers().length, trusting.peers().length]).toEqual([0, 1])
  await expect.poll(() => trusting.stats().creditStalls).toBeGreaterThan(0)

  server.process.signal('SIGCONT')
  expect(await waiting).toBe('worker')
  expect(await watchful.client(worker).name(undefined, { waitForReady: true })).toBe('worker')
})

test('a stall of our own costs no connection, but a server drops a client that stalls too long', async () => {
  const [lenient, strict] = await Promise.all([
    workerProcess(),
    workerProcess({}, { ownProcess: false, options: { keepalive } }),
  ])
  const kept = await dial(lenient.address, { keepalive, reconnect: false })
  const dropped = await dial(strict.address, { keepalive: false, reconnect: false })
  const lost = nextEvent(dropped, 'disconnect')

  // A ping is outstanding when the stall begins, and its answer comes during it.
  lenient.process.signal('SIGSTOP')
  const { sends } = kept.stats()
  await expect.poll(() => kept.stats().sends, { interval: 5 }).toBeGreaterThan(sends)
  lenient.process.signal('SIGCONT')
  stall(keepalive.timeoutMs * 2.5)

  await lost
  expect(await kept.client(worker).name()).toBe('worker')
  expect((await strict.stats()).connections).toBe(0)
})

test('quiet peers stay connected, also through a stall of both', async () => {
  const server = await localWorker('quiet', { keepalive })
  const connection = await dial(server.address, { keepalive, reconnect: false })
  await sleep(keepalive.timeoutMs * 1.2)
  stall(keepalive.timeoutMs * 1.2)
  await sleep(keepalive.intervalMs * 3)
  expect(await connection.client(worker).name()).toBe('quiet')
})
