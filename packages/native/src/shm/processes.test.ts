import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { Worker } from 'node:worker_threads'
import { expect, onTestFinished, test, vi } from 'vitest'
import { countDescriptors, dial, listen, logger, newBlock, newName, record, send } from './links.fixture.js'

const fixture = fileURLToPath(new URL('peer.fixture.js', import.meta.url))

function startProcess(role, name) {
  const child = spawn(process.execPath, [fixture, role, name], { stdio: ['ignore', 'pipe', 'inherit'] })
  onTestFinished(() => void child.kill('SIGKILL'))
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]()
  return { child, exit: once(child, 'exit'), nextLine: async () => (await lines.next()).value }
}

async function startServer(role) {
  const name = newName()
  const server = startProcess(role, name)
  expect(await server.nextLine()).toBe('ready')
  return { name, ...server }
}

function keepBusy(link) {
  const seen = record(link, { onBatch: () => send(link, 'x') })
  send(link, 'x')
  return seen
}

test('a killed peer is noticed, and leaves its name free', async () => {
  const { name, child, exit } = await startServer('echo')
  const seen = keepBusy(await dial(name))
  await seen.until(() => seen.length > 1000)
  child.kill('SIGKILL')
  expect(await seen.closed()).toMatchObject({ code: 'UNAVAILABLE' })
  await exit
  expect(readFileSync('/proc/net/unix', 'utf8')).not.toContain(name)
})

test.each(['adaptive', 'event'])('no wake-up is lost between processes in %s mode', async (poll) => {
  const { name } = await startServer('echo')
  const link = await dial(name, { poll })
  const seen = record(link)
  for (let round = 1; round <= 3000; round++) {
    // The pauses straddle the moment at which the peer stops spinning.
    for (const until = performance.now() + (round % 250) / 1000; performance.now() < until; );
    send(link, 'x')
    await seen.until(() => seen.length === round)
  }
  expect(seen.batches).toHaveLength(3000)
})

test.each(['SIGCONT', 'SIGKILL'])('memory granted to a stopped peer stays taken until %s', async (signal) => {
  const { name, child } = await startServer('echo')
  const link = await dial(name)
  const key = await link.grant((await newBlock(64)).extent, 'w')
  child.kill('SIGSTOP')
  await expect.poll(() => readFileSync(`/proc/${child.pid}/stat`, 'utf8')).toContain(') T ')
  await link.close(10)
  const withdrawn = key.withdraw(false).then(() => 'withdrawn')
  expect(await Promise.race([withdrawn, sleep(100, 'taken')])).toBe('taken')
  const open = countDescriptors()
  child.kill(signal)
  expect(await withdrawn).toBe('withdrawn')
  expect(countDescriptors()).toBeLessThan(open)
})

test('atomics of two processes on one word lose no update', async () => {
  const { name, links } = await listen()
  const counter = await newBlock(64)
  const exits = [0, 1].map(() => startProcess('count', name).exit)
  await expect.poll(() => links.length).toBe(2)
  for (const link of links) send(link, [(await link.grant(counter.extent, 'rw')).rkey])
  await Promise.all(exits)
  expect(counter.bytes().readBigUInt64LE()).toBe(100_000n)
})

test('an open link keeps its process alive, and an ended one does not', async () => {
  const { name, links } = await listen()
  const { exit, nextLine } = startProcess('dial-and-wait', name)
  expect(await nextLine()).toBe('ready')
  expect(await Promise.race([exit, sleep(100, 'alive')])).toBe('alive')
  await links[0].close(0)
  expect([await nextLine(), await exit]).toEqual(['UNAVAILABLE', [0, null]])
})

test('what a receiver throws is an uncaught exception, and polling goes on', async () => {
  const { name, nextLine } = await startServer('throw')
  const link = await dial(name)
  for (const text of ['first', 'second']) {
    send(link, text)
    expect(await nextLine()).toBe(text)
  }
})

test("a receiver's microtasks run while its thread spins, also after it has thrown", async () => {
  const { name } = await startServer('answer-later-and-throw')
  const seen = keepBusy(await dial(name))
  await seen.until(() => seen.length >= 5000)
  expect(seen.length).toBeGreaterThanOrEqual(5000)
})

test('workers can be terminated while their links are busy, idle or being set up', async () => {
  const names = Array.from({ length: 6 }, newName)
  await Promise.all(
    names.map(async (name, index) => {
      const worker = new Worker(fixture, { argv: ['echo', name] })
      await once(worker, 'message')
      const [busy, idle] = [keepBusy(await dial(name)), record(await dial(name))]
      await busy.until(() => busy.length > 100 * index)
      const late = dial(name).then(
        (link) => record(link).closed(),
        (error) => error,
      )
      await worker.terminate()
      for (const ended of [busy.closed(), idle.closed(), late]) expect((await ended).code).toBe('UNAVAILABLE')
    }),
  )
  for (const name of names) expect(readFileSync('/proc/net/unix', 'utf8')).not.toContain(name)
})

// Only root can start a process as another user. Anyone else gets the same mismatch by misreporting their own id.
const isRoot = process.geteuid() === 0
function pretendToBeAnotherUser() {
  const spy = vi.spyOn(process, 'geteuid').mockReturnValue(12345)
  onTestFinished(() => spy.mockRestore())
}

test('a dialler refuses a server of another user', async () => {
  const { name } = await startServer(isRoot ? 'echo-as-another-user' : 'echo')
  if (!isRoot) pretendToBeAnotherUser()
  await expect(dial(name)).rejects.toMatchObject({ code: 'PERMISSION_DENIED' })
})

test('a listener refuses a dialler of another user before it allocates anything', async () => {
  const [admit, warn] = [vi.fn(), vi.fn()]
  const { name } = await listen({ admit, logger: { ...logger, warn } })
  if (!isRoot) pretendToBeAnotherUser()
  const { nextLine } = startProcess(isRoot ? 'dial-as-another-user' : 'dial', name)
  expect(await nextLine()).toContain('processes of one user')
  expect([admit.mock.calls.length, warn.mock.calls.length]).toEqual([0, 1])
})
