import { randomUUID } from 'node:crypto'
import { type Logger, messageOf, RpcError } from '@rdma-rpc/core'
import { connect, createServer, method, service, value } from '../index.js'

const trial = service('doctor', { echo: method(value<string>(), value<string>()) })
const timeoutMs = 20_000

/**
 * Serves and makes one call within this process. Resolves to what went wrong, if anything did. `timeoutRemedy` is added
 * if the server listened, and the client's connect got no answer.
 */
export async function tryLink(address: string, timeoutRemedy?: string): Promise<string | undefined> {
  // A server that cannot accept a client knows why better than the client does.
  let serverFault: string | undefined
  const remember = (fields: object): void => {
    if ('err' in fields) serverFault ??= messageOf(fields.err)
  }
  const logger: Logger = { debug() {}, info() {}, warn: remember, error: remember }
  // An RDMA address is open to the fabric, if only for a moment.
  const token = randomUUID()
  const authenticate = (credentials: Record<string, unknown>): boolean => credentials.token === token
  const server = createServer({ logger, authenticate, reflection: false }).add(trial, { echo: (text) => text })
  let isConnecting = false
  try {
    const options = { credentials: { token }, logger, timeoutMs, reconnect: false } as const
    const bound = await server.listen(address)
    isConnecting = true
    const connection = await connect(bound, options)
    isConnecting = false
    try {
      const reply = await connection.client(trial).echo(token, { timeoutMs })
      return reply === token ? undefined : 'A message came back changed.'
    } finally {
      await connection.close()
    }
  } catch (error) {
    if (serverFault !== undefined) return serverFault
    const timedOut = error instanceof RpcError && error.code === 'DEADLINE_EXCEEDED'
    return isConnecting && timedOut && timeoutRemedy ? `${error.message} ${timeoutRemedy}` : messageOf(error)
  } finally {
    await server.close()
  }
}
