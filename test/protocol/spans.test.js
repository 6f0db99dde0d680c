// The frames of spans, from a peer that follows docs/protocol/frames.md, and from one that does not.
import { BlockPool, HeapMemory } from '@rdma-rpc/core'
import { createPool } from 'rdma-rpc'
import { expect, it, onTestFinished, vi } from 'vitest'
import { localServer } from '../support/index.js'
import { addressOn, fieldsOf, frame, grantBody, inSegments, RawPeer, Type, u32, unpack } from './raw-peer.js'
import { bindings, handlers, Id, subject } from './subject.js'

const offer = (...ids) =>
  frame(Type.spans, { methodId: 7, callId: 2, body: Buffer.concat(ids.flatMap((id) => [u32(id), u32(0), u32(0)])) })
const grant = (id, body = grantBody()) => frame(Type.grant, { callId: id, body })
const call = (body) =>
  Buffer.concat(inSegments(frame(Type.call, { flags: 2, methodId: Id.echo, callId: 2, body }), [Buffer.alloc(0)]))
/** The extension that names an attachment of the kind `Block`. */
const spanAt = (index) => Buffer.concat([Buffer.of(0xc7, 5, 6, 14), u32(index)])

async function start() {
  const pool = await createPool({ bytes: 1024 })
  onTestFinished(() => pool.close())
  const server = await localServer({ pool }, addressOn('tcp'))
  server.add(subject, { ...handlers, echo: (block) => Buffer.from(block.view(Uint8Array)).toString() })
  const peer = await RawPeer.connect(server.address)
  onTestFinished(() => peer.close())
  await peer.send(...bindings)
  const emptied = () => vi.waitFor(() => expect(pool.stats().usedBytes).toBe(0))
  return { pool, peer, emptied }
}

async function offerText(peer, text) {
  const block = await new BlockPool(new HeapMemory(64), { warn() {} }).alloc(text.length)
  block.view(Buffer).write(text)
  await peer.send(grant(5, await peer.grant(block)), offer(5))
  expect(await peer.next(Type.taken)).toMatchObject({ methodId: 7, callId: 2 })
  expect(await peer.next(Type.revoked)).toMatchObject({ callId: 5 })
}

it('a span is taken and acknowledged, and then belongs to the message with the flag', async () => {
  const { peer, emptied } = await start()
  await offerText(peer, 'tensor')
  await peer.send(call(spanAt(0)))
  expect(unpack((await peer.next(Type.reply)).body)).toBe('tensor')
  await emptied()
})

it('a payload that names a span which did not come fails its call alone', async () => {
  const { peer, emptied } = await start()
  await offerText(peer, 'tensor')
  await peer.send(call(spanAt(1)))
  expect(fieldsOf((await peer.next(Type.error)).body).message).toContain('did not come with it')
  await emptied()
})

it('taken spans are released when they are withdrawn, and when the peer leaves', async () => {
  const { pool, peer, emptied } = await start()
  await offerText(peer, 'first')
  await peer.send(frame(Type.withdraw, { methodId: 7, callId: 2 }))
  await emptied()
  await offerText(peer, 'second')
  expect(pool.stats().usedBytes).toBe(64)
  await peer.close()
  await emptied()
})

it('a grant that cannot be read is declined', async () => {
  const { peer, emptied } = await start()
  await peer.send(grant(5), offer(5))
  expect(unpack((await peer.next(Type.declined)).body).code).toBe(7)
  await emptied()
})

it.each([
  ['an empty offer', [offer()], 'malformed'],
  ['an offer without a grant', [offer(5)], 'without a grant'],
  ['one grant twice', [grant(5), offer(5, 5)], 'without a grant'],
  ['two offers for a call', [grant(5), grant(6), offer(5), offer(6)], 'twice'],
  ['a message before its spans', [grant(5), offer(5), call(spanAt(0))], 'before its spans'],
])('%s ends the connection, and leaves nothing in the pool', async (_, frames, text) => {
  const { peer, emptied } = await start()
  await peer.send(...frames)
  expect(await peer.farewell()).toContain(text)
  await emptied()
})
