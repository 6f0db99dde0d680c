// The one rule of ownership: what is sent is captured when it is handed over, and each received array owns its buffer.
import { describe, expect, test } from 'vitest'
import { dial, localServer } from '../support/index.js'
import { createHandlers, exchange, exchangeNodeOnly, fills, nodeOnly, ownership } from './ownership.fixture.js'
import { expectQuietPython, pythonClient, pythonPair } from './python.fixture.js'

expectQuietPython()

const KiB = 1024
// The longest array in V8's heap, RDMA's batch for a pair, the first attachment, the first bounced segment, the other
// links' batch, TCP's first direct read, a whole segment, and the bounce buffers of RDMA and shared memory for a pair.
const thresholds = [64, 4 * KiB, 16 * KiB, 48 * KiB, 64 * KiB, 96 * KiB, 256 * KiB, 512 * KiB, 2048 * KiB]
const sizes = thresholds.flatMap((bytes) => [bytes - 40, bytes, bytes + 1])

async function expectOwnFills(exchangeAt, kinds) {
  for (const size of sizes) {
    const expected = Object.fromEntries(kinds.map((kind) => [kind, fills]))
    expect(await exchangeAt(size), `at ${size} bytes`).toEqual(expected)
  }
}

const kinds = ['note', 'take', 'takeBytes', 'takeFields', 'upload', 'make', 'fail', 'produce']

async function nodeServer(options) {
  const handlers = createHandlers()
  const only = ({ methods }) => Object.fromEntries(Object.keys(methods).map((name) => [name, handlers[name]]))
  return (await localServer(options)).add(ownership, only(ownership)).add(nodeOnly, only(nodeOnly))
}

/** It lets other calls reuse the arrays before the call goes on, and again before it reads the output. */
async function lingering(call, next) {
  await new Promise(setImmediate)
  await next().finally(() => new Promise(setImmediate))
  void call.output
}

describe.each([
  ['', {}],
  [', with middleware that waits and reads the output', { use: [lingering] }],
])('between two Node.js ends%s', (_, options) => {
  test('every receiver gets its own bytes in its own buffer', async () => {
    const connection = await dial((await nodeServer(options)).address, options)
    const exchangeAll = async (size) => ({
      ...(await exchange(connection, size)),
      ...(await exchangeNodeOnly(connection, size)),
    })
    await expectOwnFills(exchangeAll, [...kinds, 'chat', 'watch'])
  })
})

test('so it does when Python serves', async () => {
  const { connection } = await pythonPair()
  await expectOwnFills((size) => exchange(connection, size), kinds)
})

test('so it does when Python calls', async () => {
  const [{ address }, { check }] = await Promise.all([nodeServer(), pythonClient()])
  await expectOwnFills((size) => check('exchange', address, { size }), kinds)
})
