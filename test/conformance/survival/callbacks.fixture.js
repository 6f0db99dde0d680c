import { ok, strictEqual } from 'node:assert'
import { createPool, createServer } from 'rdma-rpc'
import { endpointOptions, freeAddress } from '../../support/link.js'
import { collect, range } from '../../support/observe.js'
import { contract, dial, handlers, settle } from './pair.fixture.js'

// biome-ignore format: a table
const places = [
  'authenticate', 'expose', 'credentials', 'connection', 'disconnect', 'logger', 'middleware', 'handler', 'onEnd',
  'schema', 'encode', 'decode', 'getter', 'generator', 'finally', 'channel', 'oneway', 'source', 'onMetadata', 'reply',
  'transfer',
]

/** Runs every kind of traffic between two fresh ends, and calls `act` the first time that `place` is reached. */
async function visit(place, act, isExpected) {
  const ends = { pool: await createPool({ bytes: 2 ** 16 }) }
  let wasReached = false
  const hook = (reached) => {
    if (reached !== place || wasReached) return
    wasReached = true
    act(ends)
  }
  const after = (name, result) => {
    hook(name)
    return result
  }
  const [table, block] = [await ends.pool.alloc(4096), await ends.pool.alloc(4096)]
  const log = () => hook('logger')
  const logger = { debug: log, info: log, warn: log, error: log }
  const middleware = (_, next) => after('middleware', next)()
  ends.server = createServer(
    endpointOptions({
      logger,
      use: place === 'middleware' ? [middleware] : [],
      authenticate: () => after('authenticate', true),
      expose: () => after('expose', { table: { span: table, access: 'rw' } }),
    }),
  )
  const hooked = contract(hook)
  ends.server.add(hooked, handlers(hook))
  ends.server.on('connection', () => hook('connection')).on('disconnect', () => hook('disconnect'))
  const address = await ends.server.listen(freeAddress())

  async function talk() {
    ends.connection = await dial(address, { logger, credentials: () => after('credentials', {}) })
    const { connection } = ends
    const client = connection.client(hooked)
    const withGetter = Object.defineProperty({}, 'field', { enumerable: true, get: () => after('getter', 1) })
    function* source() {
      for (const item of range(3)) yield after('source', item)
    }
    const chat = async () => {
      const messages = await client.chat()
      await messages.send(1)
      await messages.end()
      await collect(messages)
    }
    const transfer = async () => {
      await connection.read(connection.region('table', 'r'), block)
      hook('transfer')
      await connection.write(connection.region('table', 'w'), block)
    }
    const operations = [
      ...range(4).map((id) => client.echo(id).then(() => hook('reply'))),
      client.echo(withGetter),
      client.echo(1, { onMetadata: () => hook('onMetadata') }),
      client.checked(1),
      client.coded(Uint8Array.of(1)),
      client.note(1),
      collect(client.mirror(source())),
      chat(),
      transfer(),
    ]
    await settle(operations, isExpected)
    await connection.close()
  }

  await settle([talk()], isExpected)
  await Promise.all([ends.server.close(), ends.pool.close()])
  ok(wasReached, `${place} was never reached`)
  strictEqual(ends.server.stats().connections, 0)
  strictEqual(ends.server.stats().activeCalls, 0, `a call is left after ${place}`)
}

export const scenarios = {
  async 'closing everything from inside each callback'() {
    for (const place of places) {
      await visit(place, ({ server, connection, pool }) => {
        void connection?.close({ graceMs: 0 })
        void server.close({ graceMs: 0 })
        void pool.close()
      })
    }
  },

  async 'throwing from each callback'() {
    const thrown = new Error('Thrown on purpose.')
    const fail = () => {
      throw thrown
    }
    for (const place of places) await visit(place, fail, (error) => error === thrown)
  },
}
