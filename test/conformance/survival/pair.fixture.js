import { strictEqual } from 'node:assert'
import { channel, connect, createPool, createServer, method, oneway, service, stream, value } from 'rdma-rpc'
import { endpointOptions, freeAddress } from '../../support/link.js'

export const tableBytes = 2 ** 20

/** Every place where the library runs a user's code calls `hook` with that place's name. */
export function contract(hook = () => {}) {
  const validate = (input) => {
    hook('schema')
    return { value: input }
  }
  const passing = (place) => (bytes) => {
    hook(place)
    return bytes
  }
  const codec = { id: 'hooked', encode: passing('encode'), decode: passing('decode') }
  return service('survivor', {
    echo: method(value(), value()),
    checked: method({ '~standard': { version: 1, vendor: 'test', validate } }, value()),
    coded: method(codec, codec),
    mirror: method(stream(value()), stream(value())),
    chat: channel(value(), value()),
    note: oneway(value()),
    hang: method(value(), value()),
  })
}

export function handlers(hook = () => {}) {
  return {
    echo(input, call) {
      call.onEnd(() => hook('onEnd'))
      hook('handler')
      return input
    },
    checked: async (input) => input,
    coded: (input) => input,
    async *mirror(items) {
      try {
        for await (const item of items) {
          hook('generator')
          yield item
        }
      } finally {
        hook('finally')
      }
    },
    async chat(messages) {
      for await (const message of messages) {
        hook('channel')
        await messages.send(message)
      }
    },
    note: () => hook('oneway'),
    hang: (_, call) => new Promise((resolve) => call.signal.addEventListener('abort', () => resolve())),
  }
}

/** A listening server that exposes a table of sevens. `stop` closes it and its pool. */
export async function serve() {
  const pool = await createPool({ bytes: 2 * tableBytes })
  const table = await pool.alloc(tableBytes)
  table.view(Uint8Array).fill(7)
  const server = createServer(endpointOptions({ expose: { table: { span: table, access: 'rw' } } }, []))
  const address = await server.add(contract(), handlers()).listen(freeAddress())
  const stop = async () => {
    await server.close({ graceMs: 0 })
    await pool.close()
  }
  return { server, pool, table, address, stop }
}

export function dial(address, options) {
  return connect(address, endpointOptions({ reconnect: false, ...options }, []))
}

export async function expectServing(address) {
  const connection = await dial(address)
  strictEqual(await connection.client(contract()).echo('still here'), 'still here')
  await connection.close()
}

/** Waits for every operation, each of which may fail, but only with one of these errors. */
export async function settle(operations, isExpected = () => false) {
  for (const { status, reason } of await Promise.allSettled(operations)) {
    if (status === 'rejected' && reason?.name !== 'RpcError' && !isExpected(reason)) throw reason
  }
}
