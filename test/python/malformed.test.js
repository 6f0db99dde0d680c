// A raw peer against Python, which must say what is wrong and go on serving the others.
import { expect, test } from 'vitest'
import { rawClient, rawServer } from '../protocol/raw-ends.js'
import { begin, bind, fieldsOf, frame, hello, pack, prefixed, Type, u32, welcome } from '../protocol/raw-peer.js'
import { link } from '../support/index.js'
import { expectQuietPython, pythonClient, pythonPair } from './python.fixture.js'

expectQuietPython()

const bindings = [bind(0, 'subject/echo', 'unary'), bind(1, 'subject/stall', 'client-stream')]
const call = (fields) => frame(Type.call, { callId: 2, body: pack(1), ...fields })
const stall = call({ methodId: 1, body: undefined })
const item = frame(Type.item, { callId: 2, body: Buffer.alloc(100) })

test('a frame that breaks the protocol costs its sender the connection', async () => {
  const { python, client } = await pythonPair({ limits: { stream_window_bytes: 64 } })
  const cases = {
    'a frame is longer than its batch': [call({ length: 2 ** 32 - 1 })],
    'without binding it': [call({ methodId: 9 })],
    'the call id 2 twice': [stall, stall],
    'more than the window': [stall, item, item],
    'the field timeoutMs': [call({ flags: 1, body: prefixed({ timeoutMs: 'soon' }) })],
    'over the limit that it was told': [begin(call({ length: 2 ** 31 }))],
    'parts that it cannot have': [begin(call(), { attachments: 9 })],
    'type 99 is not expected': [frame(99)],
  }
  for (const [words, frames] of Object.entries(cases)) {
    const peer = await rawClient(python)
    await peer.send(...bindings, ...frames)
    expect(await peer.farewell()).toContain(words)
  }
  expect(await client.echo(1)).toBe(1)
})

test('a malformed payload fails its call alone, and an addition is ignored', async () => {
  const { python } = await pythonPair()
  const peer = await rawClient(python)
  const payloads = [
    [Buffer.of(0xdd, 0, 255, 255, 255), 3],
    [Buffer.concat([u32(0xc1), u32(3), Buffer.of(0x92, 0x7f, 23)]), 3],
    [Buffer.concat([Buffer.alloc(200, 0x91), pack(1)]), 8],
  ]
  await peer.send(...bindings, frame(200, { body: pack('new') }))
  for (const [body, code] of payloads) {
    await peer.send(call({ body }))
    expect(fieldsOf((await peer.next(Type.error)).body).code).toBe(code)
  }
  await peer.send(call({ flags: 0x81, body: prefixed({ later: [] }, pack(7)) }))
  expect((await peer.next(Type.reply)).body).toEqual(pack(7))
})

test('a client that does not shake hands properly is dropped', async () => {
  const { python } = await pythonPair()
  const cases = { 'does not fit the handshake': call(), 'the field maxDepth': hello({ maxDepth: 0 }) }
  for (const [words, first] of Object.entries(cases)) {
    const peer = await rawClient(python, 'dial')
    await peer.send(first)
    expect(await peer.farewell()).toContain(words)
  }
})

test('a client that vanishes has its handlers cancelled', async () => {
  const { python, client } = await pythonPair()
  const peer = await rawClient(python)
  await peer.send(bind(0, 'subject/sleep', 'unary'), call({ body: pack({ tag: 'a', ms: 3_600_000 }) }))
  await expect.poll(() => client.record('a')).toMatchObject({ sleeping: 1 })
  await peer.close()
  await expect.poll(() => client.record('a')).toMatchObject({ cancelled: 1 })
})

test('a server that misbehaves gets no further than an error', async () => {
  const reply = (body, length) => frame(Type.reply, { callId: 2, body, length })
  const cases = [
    [reply(Buffer.of(0xdd, 255, 255, 255, 255)), /^INTERNAL: The output of subject\/echo cannot be read/],
    [reply(pack(1), 99), /^UNAVAILABLE: .* a frame is longer than its batch/],
    [frame(Type.item, { callId: 2 }), /^UNAVAILABLE: .* type 7 does not fit a call/],
    [frame(Type.error, { callId: 2, body: Buffer.of(1) }), /^UNAVAILABLE: .* longer than their frame/],
    [frame(128), /^UNAVAILABLE: .* did not answer a keepalive ping/, { keepalive: { interval: 0.1, timeout: 0.4 } }],
  ]
  const answers = cases.map(([answer]) => answer)
  const address = await rawServer(link, async (peer) => {
    await peer.next(Type.hello)
    await peer.send(welcome())
    await peer.next(Type.call)
    await peer.send(answers.shift())
    if (await peer.next(Type.drain)) await peer.send(frame(Type.drained))
  })
  const { check } = await pythonClient()
  for (const [, outcome, options] of cases) expect(await check('outcome', address, options)).toMatch(outcome)
})
