import { expect, onTestFinished, test, vi } from 'vitest'
import { MemfdSlab } from '../memory/memfd-slab.js'
import { bindings } from './bindings.js'
import { countDescriptors, dial, listen, logger, newName, record, send } from './links.fixture.js'
import { listenShm } from './listen.js'
import { socketName } from './protocol.js'

test('dialling a name that nobody listens on says what to check', async () => {
  const name = newName()
  await expect(dial(name)).rejects.toMatchObject({
    code: 'UNAVAILABLE',
    message: expect.stringMatching(`shm://${name}.*ECONNREFUSED.*Check that a server listens`),
  })
})

test('a name is taken until its listener closes, which leaves its links open', async () => {
  const { name, links, listener } = await listen()
  const link = await dial(name)
  await expect(listenShm(name, { logger })).rejects.toMatchObject({ message: expect.stringContaining('in use') })
  await listener.close()
  await (await listenShm(name, { logger })).close()
  const seen = record(links[0])
  send(link, 'still here')
  await seen.until(() => seen.length > 0)
  expect(String(seen.bytes())).toBe('still here')
})

test('a refusal reaches the dialler with its reason', async () => {
  const { name } = await listen({ admit: () => 'it has 3 connections — the most allowed.' })
  await expect(dial(name)).rejects.toMatchObject({
    code: 'RESOURCE_EXHAUSTED',
    message: expect.stringContaining('it has 3 connections — the most allowed.'),
  })
})

test('an aborted dial rejects with the reason, and frees its socket', async () => {
  const name = newName()
  const neverAccepts = bindings().socketListen(socketName(name))
  const before = countDescriptors()
  const controller = new AbortController()
  const dialling = dial(name, { signal: controller.signal })
  controller.abort(new Error('enough'))
  await expect(dialling).rejects.toThrow('enough')
  await expect(dial(name, { signal: controller.signal })).rejects.toThrow('enough')
  expect(countDescriptors()).toBe(before)
  bindings().socketClose(neverAccepts)
})

test('a dial fails if the listener closes before accepting it', async () => {
  const { name, listener } = await listen()
  const dialling = dial(name)
  await listener.close()
  await expect(dialling).rejects.toMatchObject({ code: 'UNAVAILABLE' })
})

test('a dial whose link cannot be set up unmaps its rings', async () => {
  const { name } = await listen()
  const adopt = vi.spyOn(MemfdSlab, 'adopt')
  const close = vi.spyOn(MemfdSlab.prototype, 'close')
  const { bytes } = MemfdSlab.prototype
  vi.spyOn(MemfdSlab.prototype, 'bytes').mockImplementation(function (...range) {
    if (this === adopt.mock.results[0]?.value) throw new Error('no view')
    return bytes.apply(this, range)
  })
  onTestFinished(() => vi.restoreAllMocks())
  await expect(dial(name)).rejects.toThrow('no view')
  expect(close.mock.contexts.includes(adopt.mock.results[0].value)).toBe(true)
})
