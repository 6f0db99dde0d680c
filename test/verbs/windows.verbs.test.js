import { expect, test } from 'vitest'
import { failureOf } from '../support/observe.js'
import { closedAfterTest, connected, thrownBy, verbsError } from './checks.fixture.js'
import { closeEnd, equip, listen, nextEvent, resolve } from './connections.fixture.js'

const WINDOWED = { localWrite: true, bindWindows: true }

/** The server has a window over bytes 16 to 24 of 64, and the client 8 bytes of ones. */
async function withWindow(access = { remoteWrite: true }) {
  const ends = await connected({ entries: 32 })
  const [local, owned] = [await ends.client.memory(8), await ends.server.memory(64, WINDOWED)]
  local.bytes.fill(1)
  const window = await ends.server.queuePair.bindWindow({ region: owned.region, offset: 16, length: 8 }, access)
  return { ...ends, local, owned, window }
}

async function write({ queuePair, completions }, { region }, to) {
  queuePair.postWrite({ id: 1, region }, to)
  return (await completions.next()).status
}

test('opens a part of a region to the peer, and shows no completion for it', async () => {
  const { client, server, local, owned, window } = await withWindow()

  expect(await write(client, local, window)).toBe('SUCCESS')

  expect(owned.bytes).toEqual(new Uint8Array(64).fill(1, 16, 24))
  expect(window).toMatchObject({ registration: 'window', addr: owned.region.addr + 16n, length: 8 })
  expect(window.access).toMatchObject({ remoteWrite: true, remoteRead: false })
  expect(window.handle).not.toBe(owned.region.handle)
  expect(server.completions.poll()).toEqual([])
})

test.each([
  ["with its region's key", ({ window, owned }) => ({ addr: window.addr, rkey: owned.region.rkey })],
  ['once it is closed', ({ window }) => window.close() ?? window],
  ['once its region is closed', ({ window, owned }) => owned.region.close() ?? window],
  ['without the right', ({ window }) => window, { remoteRead: true }],
])('a write fails %s', async (_, target, access = undefined) => {
  const scene = await withWindow(access)
  expect(await write(scene.client, scene.local, target(scene))).toBe('REM_ACCESS_ERR')
  expect(scene.owned.bytes).toEqual(new Uint8Array(64))
})

test('serves no other queue pair of its domain', async () => {
  const { server, pool, owned, window } = await withWindow()
  const listener = listen()
  closedAfterTest(listener.channel)
  const stranger = equip(await resolve(listener.address))
  closedAfterTest({ close: () => closeEnd(stranger) })
  stranger.id.connect()
  const { id } = await nextEvent(listener.channel, 'CONNECT_REQUEST')
  const queues = { sendCompletions: server.completions, receiveCompletions: server.completions }
  id.createQueuePair({ protectionDomain: server.domain, ...queues, sendDepth: 1, receiveDepth: 1 })
  id.accept()
  await nextEvent(stranger.channel, 'ESTABLISHED')
  const block = await pool.alloc(8)
  block.view(Uint8Array).fill(1)

  expect(await write(stranger, { region: await stranger.domain.register(block) }, window)).toBe('REM_ACCESS_ERR')
  expect(owned.bytes).toEqual(new Uint8Array(64))
})

test('binding loses none of the completions around it', async () => {
  const { client, server, local, owned } = await withWindow()
  const post = (id) => server.queuePair.postWrite({ id, region: owned.region, length: 8 }, local.region)

  post(1)
  const binding = server.queuePair.bindWindow({ region: owned.region }, { remoteWrite: true })
  post(2)

  expect(await write(client, local, await binding)).toBe('SUCCESS')
  expect([(await server.completions.next()).id, (await server.completions.next()).id]).toEqual([1, 2])
})

test('refuses a window that would end the connection', async () => {
  const { client, server, local, owned, window } = await withWindow()
  const [plain, readOnly] = [await server.memory(8), await server.memory(8, { bindWindows: true })]
  const refusals = [
    ['EACCES', 'lacks bindWindows', { region: plain.region }, {}],
    ['EACCES', 'lacks localWrite', { region: readOnly.region }, { remoteWrite: true }],
    ['EINVAL', 'the part is empty', { region: owned.region, length: 0 }, {}],
    ['EINVAL', 'do not fit', { region: owned.region, length: 65 }, {}],
    ['EINVAL', 'serves only the peer', { region: window }, {}],
    ['EINVAL', 'cannot hold windows', { region: owned.region }, { bindWindows: true }],
    ['EINVAL', 'must be an object', { region: owned.region }, undefined],
  ]
  for (const [code, message, part, access] of refusals) {
    expect(await failureOf(server.queuePair.bindWindow(part, access))).toEqual(
      verbsError(code, 'ibv_post_send', message),
    )
  }
  expect(thrownBy(() => server.queuePair.postSend({ id: 1, region: window })).code).toBe('EINVAL')
  expect(await write(client, local, window)).toBe('SUCCESS')
})

test.each(['queuePair', 'completions', 'region'])('a bind fails if its %s closes meanwhile', async (name) => {
  const { server, owned } = await withWindow()
  const binding = server.queuePair.bindWindow({ region: owned.region }, { remoteRead: true })
  const closing = { ...server, ...owned }[name]
  closing.close()
  expect(await failureOf(binding)).toEqual(verbsError('EBADF', 'ibv_post_send', 'is closed'))
})
