// Peers of one version of the protocol must interoperate, so each end is played against a recording of the other.
// A failure here is a break of the protocol. Mend the code, not the recording.
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { connect, createServer } from 'node:net'
import { createPool } from 'rdma-rpc'
import { expect, it, onTestFinished } from 'vitest'
import { converse, richValue, serve } from './conversation.fixture.js'

const steps = readFileSync(new URL('../../docs/protocol/vectors/conversation.txt', import.meta.url), 'utf8')
  .split(/^(?=[<>])/m)
  .slice(1)
  .map((entry) => {
    const [title, ...lines] = entry.split('\n')
    return { from: title[0] === '>' ? 'client' : 'server', title, hex: lines.join('').replaceAll(' ', '') }
  })

/** Yields the preamble, and then each frame of each batch. */
async function* piecesOf(socket) {
  let rest = Buffer.alloc(0)
  let greeted = false
  for await (const chunk of socket) {
    rest = Buffer.concat([rest, chunk])
    if (!greeted && rest.length >= 14) {
      yield rest.subarray(0, 14)
      rest = rest.subarray(14)
      greeted = true
    }
    while (greeted && rest.length >= 4 && rest.length >= 4 + rest.readUIntLE(1, 3)) {
      const end = 4 + rest.readUIntLE(1, 3)
      expect(rest[0]).toBe(1)
      for (let at = 4; at < end; at += 12 + rest.readUInt32LE(at))
        yield rest.subarray(at, at + 12 + rest.readUInt32LE(at))
      rest = rest.subarray(end)
    }
  }
}

async function play(role, socket) {
  const pieces = piecesOf(socket.setNoDelay(true))
  for (const { from, title, hex } of steps) {
    if (from === role) {
      const bytes = Buffer.from(hex.replaceAll('.', '0'), 'hex')
      const record = Buffer.from(Uint32Array.of(1 | (bytes.length << 8)).buffer)
      socket.write(title.includes('preamble') ? bytes : Buffer.concat([record, bytes]))
    } else {
      const { value: piece } = await pieces.next()
      expect(piece?.toString('hex'), title).toMatch(new RegExp(`^${hex}$`))
    }
  }
  socket.end()
}

async function block() {
  const pool = await createPool({ bytes: 4096 })
  onTestFinished(() => pool.close())
  return pool.alloc(64)
}

it('a server answers the recorded client as it always has', async () => {
  const server = serve(await block())
  onTestFinished(() => server.close({ graceMs: 0 }))
  const { port } = new URL(await server.listen('tcp://127.0.0.1:0'))
  await play('client', connect(Number(port), '127.0.0.1'))
  expect(server.stats()).toMatchObject({ calls: 10, failedCalls: 1 })
})

it('a client talks to the recorded server as it always has', async () => {
  const listener = createServer().listen(0, '127.0.0.1')
  onTestFinished(() => listener.close())
  await once(listener, 'listening')
  const played = once(listener, 'connection').then(([socket]) => play('server', socket))
  const [seen] = await Promise.all([converse(`tcp://127.0.0.1:${listener.address().port}`, await block()), played])
  expect(seen).toEqual({
    table: 64,
    plain: { id: 12345, key: 'user:1234567', score: 0.5 },
    rich: richValue,
    reply: { seen: 'abc' },
    point: { id: 8, name: 'é', weights: Float32Array.of(1) },
    error: ['NOT_FOUND', 3],
    items: [0],
    sum: 42,
    chat: 'hi',
    region: 16,
  })
})
