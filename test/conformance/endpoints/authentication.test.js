import { inspect } from 'node:util'
import { createPool, method, oneway, RpcError, service, value } from 'rdma-rpc'
import { expect, onTestFinished, test } from 'vitest'
import { deferred, dial, failureOf, link, localPair, localServer } from '../../support/index.js'

const vault = service('vault', { who: method(value(), value()), fail: method(value(), value()), drop: oneway(value()) })
const handlers = {
  who: (_, call) => call.peer.auth,
  fail: () => Promise.reject(new Error('broken')),
  drop: () => Promise.reject(new Error('broken')),
}

test('authenticate sees the credentials and the peer, and its result reaches expose and the handlers', async () => {
  const seen = []
  const authenticate = async (credentials, peer) => ({
    user: credentials.user,
    key: [...credentials.key],
    over: peer.transport,
  })
  const expose = (peer) => {
    seen.push(peer.auth)
    return {}
  }
  const credentials = { user: 'reader', key: Uint8Array.of(1, 2) }
  const { client } = await localPair(vault, handlers, { server: { authenticate, expose }, connect: { credentials } })
  const auth = { user: 'reader', key: [1, 2], over: link }
  expect([await client.who(), seen]).toEqual([auth, [auth]])
})

test('wrong credentials get UNAUTHENTICATED, and nothing is exposed, called or told', async () => {
  const reached = []
  const authenticate = ({ token }) => {
    if (token !== 'right') throw new Error('the token should be "right"')
    return true
  }
  const expose = () => {
    reached.push('expose')
    return {}
  }
  const server = await localServer({ authenticate, expose })
  server.add(vault, handlers).on('connection', () => reached.push('connection'))
  server.on('disconnect', () => reached.push('disconnect'))
  for (const credentials of [{ token: 'wrong' }, undefined]) {
    for (const target of [server.address, [server.address]]) {
      const error = await failureOf(dial(target, { credentials }))
      expect(error.code).toBe('UNAUTHENTICATED')
      expect(inspect(error)).not.toMatch(/"right"|vault/)
    }
  }
  expect([reached, server.stats().connections]).toEqual([[], 0])
  await dial(server.address, { credentials: { token: 'right' } })
  await expect.poll(() => reached).toEqual(['expose', 'connection'])
})

test('a falsy result or a returned error refuses the client, and the log gives the reason', async () => {
  const results = [false, undefined, undefined, null, 0, '', Number.NaN, Promise.resolve(false), new Error('no')]
  const lines = []
  const logAt = (level) => (_, message) => lines.push(`${level}: ${message}`)
  const logger = { debug() {}, info: logAt('info'), warn: logAt('warn'), error: logAt('error') }
  const server = await localServer({ authenticate: ({ index }) => results[index], logger })
  for (const index of results.keys()) {
    expect((await failureOf(dial(server.address, { credentials: { index: `${index}` } }))).code).toBe('UNAUTHENTICATED')
  }
  expect(lines.slice(0, 3)).toEqual([
    expect.stringMatching(/^info: .*authenticate returned false/),
    expect.stringMatching(/^warn: .*authenticate returned undefined/),
    expect.stringMatching(/^info: .*authenticate returned undefined/),
  ])
})

test('an RpcError from authenticate reaches the client as it is', async () => {
  const server = await localServer({
    authenticate: () => Promise.reject(new RpcError('PERMISSION_DENIED', 'Ask the owner.')),
  })
  const refusal = { code: 'PERMISSION_DENIED', message: expect.stringContaining('Ask the owner.') }
  expect(await failureOf(dial(server.address))).toMatchObject(refusal)
})

test('a failed call inside authenticate or expose tells the client nothing of it', async () => {
  const directory = await localPair(vault, {
    ...handlers,
    who: () => Promise.reject(new RpcError('NOT_FOUND', 'no row in users')),
  })
  for (const [hook, code] of Object.entries({ authenticate: 'UNAUTHENTICATED', expose: 'INTERNAL' })) {
    const server = await localServer({ [hook]: () => directory.client.who() })
    expect(await failureOf(dial(server.address))).toMatchObject({ code, message: expect.not.stringContaining('users') })
  }
})

test('each peer gets the regions that expose chooses for it', async () => {
  const pool = await createPool({ bytes: 1 << 16 })
  onTestFinished(() => pool.close())
  const span = await pool.alloc(8)
  const expose = ({ auth }) => (auth === 'owner' ? { ledger: { span, access: 'rw' } } : {})
  const server = await localServer({ authenticate: ({ role }) => role, expose })
  expect((await dial(server.address, { credentials: { role: 'owner' } })).region('ledger', 'rw').byteLength).toBe(8)
  const guest = await dial(server.address, { credentials: { role: 'guest' } })
  expect(() => guest.region('ledger', 'r')).toThrow(expect.objectContaining({ code: 'NOT_FOUND' }))
})

test('a slow authenticate holds up no other client', async () => {
  const [entered, release] = [deferred(), deferred()]
  const authenticate = ({ slow }) => {
    if (!slow) return 'quick'
    entered.resolve()
    return release.promise
  }
  const server = (await localServer({ authenticate })).add(vault, handlers)
  const slow = dial(server.address, { credentials: { slow: 'yes' } })
  await entered.promise
  expect(await (await dial(server.address)).client(vault).who()).toBe('quick')
  release.resolve('slow')
  expect(await (await slow).client(vault).who()).toBe('slow')
})

test('credentials, metadata and payloads are in no log, error or printed endpoint', async () => {
  const lines = []
  const log = (...entry) => lines.push(inspect(entry, { depth: 20 }))
  const logger = { debug: log, info: log, warn: log, error: log }
  const authenticate = ({ user }) => user ?? Promise.reject(new Error('no user'))
  const secret = { token: 's3cret' }
  const options = {
    both: { logger },
    server: { authenticate },
    connect: { credentials: { user: 'reader', ...secret } },
  }
  const { server, connection, client } = await localPair(vault, handlers, options)
  await client.drop(secret, { metadata: secret })
  const errors = await Promise.all(
    [
      client.fail(secret, { metadata: secret }),
      client.who({ ...secret, cannotTravel() {} }),
      dial(server.address, { logger, credentials: secret }),
      dial(server.address, { logger, credentials: { token: ['s3cret'] } }),
    ].map(failureOf),
  )
  const printed = inspect([errors, connection, connection.peers()], { depth: 20 })
  await server.close()
  expect(lines.join()).toContain('broken')
  expect(lines.join() + printed).not.toContain('s3cret')
})
