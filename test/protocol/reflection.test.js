// The answer of docs/protocol/reflection.md, on which the command of every release depends.
import { execFile } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { bytes, channel, method, oneway, service, stream, struct, value } from 'rdma-rpc'
import { expect, it } from 'vitest'
import { localServer } from '../support/index.js'
import { rawClient, rawServer } from './raw-ends.js'
import { addressOn, bind, frame, pack, Type, unpack, welcome } from './raw-peer.js'

const schema = { '~standard': { version: 1, vendor: 'zod', validate: (input) => ({ value: input }) } }
const codec = { id: 'proto', encode: (input) => input, decode: (input) => input }
const shop = service('shop', {
  get: method(struct({ id: 'u16', key: 'string', at: 'f32[]' }), schema, {
    idempotent: true,
    errors: { gone: bytes() },
  }),
  watch: method(codec, stream(value())),
  load: method(stream(value()), value()),
  trade: method(stream(value()), stream(value())),
  chat: channel(value(), value()),
  note: oneway(value()),
})

const msgpack = { encoding: 'msgpack' }
const plain = { idempotent: false, input: msgpack, errors: [] }
const tokens = ['struct', 3, 'id', 'u16', 'key', 'string', 'at', 'f32[]']
const methods = [
  {
    name: 'get',
    shape: 'unary',
    idempotent: true,
    input: { encoding: 'schema:2601885e4a3476ea', schema: tokens },
    output: { encoding: 'msgpack', vendor: 'zod' },
    errors: [{ reason: 'gone', data: { encoding: 'bytes' } }],
  },
  { ...plain, name: 'watch', shape: 'server-stream', input: { encoding: 'codec:proto' }, output: msgpack },
  { ...plain, name: 'load', shape: 'client-stream', output: msgpack },
  { ...plain, name: 'trade', shape: 'two-way-stream', output: msgpack },
  { ...plain, name: 'chat', shape: 'channel', output: msgpack },
  { ...plain, name: 'note', shape: 'oneway' },
]

it('a server describes its services in plain MessagePack', async () => {
  const server = await localServer({}, addressOn('tcp'))
  server.add(shop, Object.fromEntries(methods.map(({ name }) => [name, () => {}])))
  const peer = await rawClient(server)
  await peer.send(bind(0, 'rdma-rpc.reflection/list', 'unary'), frame(Type.call, { callId: 2 }))
  expect(unpack((await peer.next(Type.reply)).body)).toStrictEqual([{ name: 'shop', methods }])
})

it('the command lists that answer, with the keys, shapes and encodings of a later release', async () => {
  const later = { ...plain, name: 'next', shape: 'later', input: { encoding: 'cbor', more: 1 }, more: 1 }
  let asked
  const address = await rawServer('tcp', async (peer) => {
    await peer.send(welcome())
    const { callId } = await peer.next(Type.call)
    asked = unpack((await peer.next(Type.bind)).body)
    await peer.send(
      frame(Type.reply, { callId, body: pack([{ name: 'shop', methods: [...methods, later], more: 1 }]) }),
    )
    if (await peer.next(Type.drain)) await peer.send(frame(Type.drained))
  })
  const command = fileURLToPath(new URL('../../packages/rpc/dist/cli/main.js', import.meta.url))
  const { stdout } = await promisify(execFile)(process.execPath, [command, 'list', address])
  expect(asked).toEqual({ name: 'rdma-rpc.reflection/list', shape: 'unary', input: 'msgpack', output: 'msgpack' })
  for (const shown of ['{ id: u16, key: string, at: f32[] }', 'value<zod>', 'gone', 'codec:proto', 'cbor']) {
    expect(stdout).toContain(shown)
  }
})
