// The echo call of rdma-rpc with the features that a deployed service turns on.
import { randomUUID } from 'node:crypto'
import type { ConnectionOptions, TlsOptions } from 'node:tls'
import {
  type CallOptions,
  type Codec,
  connect,
  createServer,
  type Middleware,
  method,
  type StandardSchemaV1,
  service,
  type Transport,
  value,
} from 'rdma-rpc'
import { digest, type Entry } from '../load/payloads.js'
import { CONNECT_TIMEOUT_MS, type Contender } from './contender.js'
import { freeAddress } from './host-port.js'

export interface Features {
  /** A new object for each call, as a program writes it. */
  callOptions?(entry: Entry): CallOptions
  readonly client?: Middleware[]
  readonly server?: Middleware[]
  /** The client balances over two servers, and may retry. */
  readonly balanced?: true
  readonly payload?: Codec<Entry> | StandardSchemaV1<Entry>
  readonly tls?: TlsOptions & ConnectionOptions
}

const TIMEOUT_MS = 30_000
const TENANT = 'tenant-0042'
const shutdown = new AbortController()

/** Made beforehand, so that the id varies and making it is not in the figure. */
const requestIds = Array.from({ length: 4096 }, () => randomUUID())
const requestId = (id: number) => requestIds[id % requestIds.length] ?? ''

const checkMethod: Middleware = async (call, next) => {
  if (call.method !== 'bench/echo') throw new Error(`${call.method} is not allowed.`)
  await next()
}

const checkTenant: Middleware = async (call, next) => {
  if (call.metadata.tenant !== TENANT) throw new Error('The metadata that arrived differs from what was sent.')
  await next()
}

export const featureSets = {
  plain: {},
  production: {
    callOptions: ({ id }) => ({ timeoutMs: TIMEOUT_MS, metadata: { tenant: TENANT, 'request-id': requestId(id) } }),
    client: [checkMethod],
    server: [checkTenant],
  },
  deadline: { callOptions: () => ({ timeoutMs: TIMEOUT_MS }) },
  signal: { callOptions: () => ({ signal: shutdown.signal }) },
  middleware: { client: [checkMethod], server: [checkMethod] },
  balanced: { balanced: true },
} satisfies Record<string, Features>

export function withFeatures(link: Transport, features: Features): Contender {
  const { callOptions, client = [], server = [], balanced, payload = value<Entry>(), tls } = features
  const Bench = service('bench', {
    echo: method(payload, payload, { idempotent: true }),
    upload: method(value<Float32Array>(), value<number>()),
  })
  const listen = (host: string) =>
    createServer({ use: server, ...(tls && { tls }) })
      .add(Bench, { echo: (received) => received, upload: (values) => digest(values) })
      .listen(freeAddress(link, host))

  return {
    // Both servers of a balanced client are in one process, so that it has as many cores as the plain call.
    serve: async (host) => ({ address: (await Promise.all((balanced ? [host, host] : [host]).map(listen))).join() }),

    async connect(address) {
      const connection = await (balanced
        ? connect(address.split(','), { use: client, retries: 2 })
        : connect(address, { use: client, timeoutMs: CONNECT_TIMEOUT_MS, ...(tls && { tls }) }))
      const { echo, upload } = connection.client(Bench)
      return {
        echo: callOptions ? (entry) => echo(entry, callOptions(entry)) : echo,
        upload,
        close: () => connection.close(),
      }
    },
  }
}
