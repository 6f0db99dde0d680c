import { createPool, createServer, RpcError } from 'rdma-rpc'
import { endpointOptions, freeAddress } from '../support/link.js'
import { deferred, pattern } from '../support/observe.js'
import { BLOCK_BYTES, callback, LONG_MS, mixed, TOKEN } from './contract.fixture.js'

function authenticate({ token, badge }) {
  if (token === 'banned') throw new RpcError('PERMISSION_DENIED', 'This user is banned.')
  if (token !== TOKEN) throw new Error('The token is wrong.')
  return { badge }
}

/** Serves the contract on the server that `create` makes. Resolves to the function that frees the rest. */
export async function serve(create) {
  const pool = await createPool({ bytes: 8 * BLOCK_BYTES })
  const table = await pool.alloc(BLOCK_BYTES)
  table.view(Uint8Array).set(pattern(BLOCK_BYTES, 1))
  const others = []

  async function startServer() {
    const server = createServer(endpointOptions({ authenticate }, []))
    others.push(server.add(mixed, { ...callHandlers(server), ...memoryHandlers(pool), startServer }))
    return server.listen(freeAddress())
  }

  const server = create({ authenticate, expose: { table: { span: table, access: 'r' } } })
  server.add(mixed, { ...callHandlers(server), ...memoryHandlers(pool), startServer })
  return async () => {
    await Promise.all([server, ...others].map((each) => each.close({ graceMs: 0 })))
    table.release()
    await pool.close()
  }
}

function callHandlers(server) {
  const notes = new Map()
  const noteOf = (key) => notes.get(key) ?? notes.set(key, deferred()).get(key)
  const echo = (input) => input

  function hang(key, { signal }) {
    noteOf(`${key} started`).resolve()
    const ended = noteOf(`${key} ended`)
    if (signal.aborted) ended.resolve(signal.reason.code)
    signal.addEventListener('abort', () => ended.resolve(signal.reason.code))
    return ended.promise.then(() => Promise.reject(signal.reason))
  }

  return {
    value: echo,
    struct: echo,
    bytes: echo,
    custom: echo,
    validated: echo,
    relay: echo,
    inspect(_, call) {
      Object.assign(call.replyMetadata, { region: 'zürich', digest: Uint8Array.of(0, 255) })
      return { metadata: { ...call.metadata }, remainingMs: call.remainingMs, auth: call.peer.auth }
    },
    fail(how, call) {
      call.replyMetadata.how = how
      if (how === 'missing') throw call.error('missing', { key: 'ключ' }, 'NOT_FOUND')
      if (how === 'busy') throw call.error('busy', { retryMs: 5 })
      throw how === 'coded' ? new RpcError('ABORTED', 'Try again.') : new Error('A secret.')
    },
    hang,
    async *hangStreaming(key, call) {
      const hanging = hang(key, call).catch(() => {})
      yield 'first'
      await hanging
    },
    noted: (key) => noteOf(key).promise,
    note: ({ key, text }, call) => noteOf(key).resolve({ text, metadata: { ...call.metadata } }),
    *count({ to, thenFail }, call) {
      for (let index = 0; index < to; index++) yield index
      call.replyMetadata.total = String(to)
      if (thenFail) throw new RpcError('DATA_LOSS', 'The rest is gone.')
    },
    async sum(numbers) {
      let total = 0
      for await (const number of numbers) total += number
      return total
    },
    async chat(chat) {
      for await (const message of chat) await chat.send(`re: ${message}`)
      await chat.send('bye')
    },
    callBack: (number, call) => call.peer.client(callback).double(number),
    closeServer: () => void server.close({ graceMs: LONG_MS }),
  }
}

function memoryHandlers(pool) {
  let lent
  return {
    async lend(_, call) {
      const block = await pool.alloc(BLOCK_BYTES)
      block.view(Uint8Array).set(pattern(BLOCK_BYTES, 2))
      lent = { block, grant: await call.peer.grant(block, 'rw') }
      return { region: lent.grant }
    },
    async takeBack() {
      await lent.grant.revoke()
      const contents = lent.block.view(Uint8Array).slice()
      lent.block.release()
      return contents
    },
    async copy({ from, to }, call) {
      const block = await pool.alloc(from.byteLength)
      call.onEnd(() => block.release())
      await call.peer.read(from, block)
      await call.peer.write(to, block)
    },
  }
}
