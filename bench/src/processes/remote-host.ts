// `--serve` and `--connect`: the serving host starts a server process for each channel, and relays its commands.
import { channel, connect, createServer, service, type Transport, value } from 'rdma-rpc'
import { findContender } from '../contenders/catalogue.js'
import { splitHostPort } from '../contenders/host-port.js'
import { type Port, spawnChild } from './port.js'

const MAX_SERVERS = 32
const launcher = service('bench.launcher', { server: channel(value<unknown>(), value<unknown>()) })

export interface RemoteHost {
  readonly transport: Transport
  startServer(contender: string): Promise<Port>
  close(): Promise<void>
}

/** Resolves to the bound address, and serves until the process is stopped. */
export async function serveBenchmarks(address: string): Promise<string> {
  const host = hostOf(address)
  if (host === '0.0.0.0' || host === '::') {
    throw new Error(
      `Cannot serve on ${address}: every contender must be reachable there. Name one address of this host.`,
    )
  }
  return createServer({ maxConnections: 1, maxCallsPerConnection: MAX_SERVERS })
    .add(launcher, {
      async server(commands, call) {
        const child = spawnChild([findContender(String(call.metadata.contender)).id, host])
        // A failed send means that the channel has ended, and so has the loop below.
        child.onMessage((message) => commands.send(message).catch(() => {}))
        const relay = async () => {
          for await (const message of commands) child.post(message)
        }
        await Promise.race([relay(), child.ended]).finally(child.close)
      },
    })
    .listen(address)
}

export async function reachHost(address: string): Promise<RemoteHost> {
  const connection = await connect(address, { reconnect: false })
  return {
    transport: connection.transport,
    async startServer(contender) {
      const commands = await connection.client(launcher).server({ metadata: { contender } })
      let deliver = (_message: unknown) => {}
      const relay = async () => {
        for await (const message of commands) deliver(message)
        return 'it ended on the serving host'
      }
      const ended = relay().catch((error: Error) => error.message)
      return {
        post: (message) => void commands.send(message).catch(() => {}),
        onMessage(listener) {
          deliver = listener
        },
        ended,
        async close() {
          await Promise.allSettled([commands.end(), ended])
        },
      }
    },
    close: () => connection.close(),
  }
}

/** A malformed address is left for `listen` to explain. */
function hostOf(address: string): string {
  return address.startsWith('shm:') || !URL.canParse(address) ? '127.0.0.1' : splitHostPort(address).host
}
