import { randomUUID } from 'node:crypto'
import { type Logger, messageOf, RpcError } from '@rdma-rpc/core'
import { connect, createServer, method, service, value } from '../index.js'

const trial = service('doctor', { echo: method(value<string>(), value<string>()) })
const timeoutMs = 20_000

/** Serves and makes one call within this process. Resolves to what went wrong, if anything did. */
export async function tryLink(address: string): Promise<string | undefined> {
  // A server that cannot accept a client knows why better than the client does.
  let serverFault: string | undefined
  const remember = (fields: object): void => {
    if ('err' in fields) serverFault ??= messageOf(fields.err)
  }
  const logger: Logger = { debug() {}, info() {}, warn: remember, error: remember }
  // An RDMA address is open to the fabric, if only for a moment.
  const token = randomUUID()
  const authenticate = (credentials: Record<string, unknown>): void => {
    if (credentials.token !== token) throw new RpcError('UNAUTHENTICATED', 'This server only tests its own host.')
  }
  const server = createServer({ logger, authenticate, reflection: false }).add(trial, { echo: (text) => text })
  try {
    const options = { credentials: { token }, logger, timeoutMs, reconnect: false } as const
    const connection = await connect(await server.listen(address), options)
    try {
      const reply = await connection.client(trial).echo(token, { timeoutMs })
      return reply === token ? undefined : 'A message came back changed.'
    } finally {
      await connection.close()
    }
  } catch (error) {
    return serverFault ?? messageOf(error)
  } finally {
    await server.close()
  }
}
