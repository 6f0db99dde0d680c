import type { Transport } from 'rdma-rpc'
import type { Contender } from './contender.js'

export type Link = Transport | 'unix' | 'none'

/** Whatever has a row in a table: a contender, or a limit such as perftest. */
export interface Subject {
  readonly id: string
  readonly name: string
  readonly link: Link
}

interface Listing extends Subject {
  /** It runs where this link does. Default: its own. */
  readonly beside?: Link
  /** Its processes import the last release in place of this checkout. */
  readonly isRelease?: true
  /** Lazy, so that a process holds only the library that it measures. */
  load(): Promise<Contender>
}

const transports = ['rdma', 'shm', 'tcp'] as const

const libraries: readonly Listing[] = [
  ...transports.flatMap((link) =>
    (['struct', 'value'] as const).map((codec) => ({
      id: `${link}-${codec}`,
      name: `rdma-rpc ${codec}()`,
      link,
      load: async () => (await import('./rdma-rpc.js')).rdmaRpc(link, codec),
    })),
  ),
  {
    id: 'unix-socket',
    name: 'plain socket',
    link: 'unix',
    load: async () => (await import('./plain-socket.js')).plainSocket('unix'),
  },
  {
    id: 'socket',
    name: 'plain socket',
    link: 'tcp',
    load: async () => (await import('./plain-socket.js')).plainSocket('tcp'),
  },
  { id: 'zeromq', name: 'zeromq.js', link: 'tcp', load: async () => (await import('./zeromq.js')).zeromq('tcp') },
  { id: 'zeromq-ipc', name: 'zeromq.js', link: 'unix', load: async () => (await import('./zeromq.js')).zeromq('ipc') },
  { id: 'birpc', name: 'birpc', link: 'tcp', load: async () => (await import('./birpc.js')).birpc },
  { id: 'capnweb', name: "Cap'n Web", link: 'tcp', load: async () => (await import('./capnweb.js')).capnWeb },
  { id: 'grpc', name: 'grpc-js', link: 'tcp', load: async () => (await import('./grpc.js')).grpc },
]

const FEATURES = {
  plain: 'rdma-rpc value()',
  production: 'value() with deadline, metadata, middleware',
  deadline: 'value() with timeoutMs',
  signal: 'value() with shared signal',
  middleware: 'value() with one middleware a side',
  balanced: 'value() with balancing and retries: 2',
}
const featureNames = Object.keys(FEATURES) as (keyof typeof FEATURES)[]

const featureSets: readonly Listing[] = transports.flatMap((link) =>
  (link === 'shm' ? featureNames : (['plain', 'production'] as const)).map((key) => ({
    id: `${link}-${key}`,
    name: FEATURES[key],
    link,
    async load() {
      const production = await import('./production.js')
      return production.withFeatures(link, production.featureSets[key])
    },
  })),
)

const betweenThreads: readonly Listing[] = [
  {
    id: 'shm-threads',
    name: 'rdma-rpc between threads',
    link: 'shm',
    load: async () => (await import('./threads.js')).betweenThreads('shm'),
  },
  {
    id: 'message-port',
    name: 'MessagePort',
    link: 'none',
    beside: 'shm',
    load: async () => (await import('./threads.js')).betweenThreads('port'),
  },
]

const inPython = (
  id: string,
  name: string,
  link: Link,
  scheme: 'shm' | 'tcp' | 'grpc' | 'unix',
  client: string,
  program?: string,
) => ({
  id: `python-${id}`,
  name,
  link,
  load: async () => (await import('./python.js')).pythonServer(scheme, await findContender(client).load(), program),
})

const fromPython = (id: string, name: string, link: Link, server: string) => ({
  id: `python-${id}`,
  name,
  link,
  load: async () => (await import('./python.js')).pythonClient(await findContender(server).load()),
})

const withPython: readonly Listing[] = [
  inPython('shm', 'rdma-rpc', 'shm', 'shm', 'shm-value'),
  inPython('tcp', 'rdma-rpc', 'tcp', 'tcp', 'tcp-value'),
  inPython('grpc', 'grpc-js and grpcio', 'tcp', 'grpc', 'grpc'),
  inPython('asyncio', 'plain socket and asyncio', 'unix', 'unix', 'unix-socket'),
  inPython('struct', 'rdma-rpc struct()', 'shm', 'shm', 'shm-struct'),
  inPython('rows', 'rdma-rpc list(struct())', 'shm', 'shm', 'rows-struct'),
  inPython('jobs', 'rdma-rpc in Python', 'shm', 'shm', 'shm-jobs', 'jobs_server.py'),
  fromPython('client', 'rdma-rpc', 'shm', 'shm-value'),
  fromPython('client-by-hand', 'asyncio and plain socket', 'unix', 'unix-socket'),
]

/** Each module has rdma-rpc with one feature, and a plain socket that does the same. */
const integrations: readonly Listing[] = Object.entries({
  tls: () => import('./tls.js'),
  zod: () => import('./zod.js'),
  protobuf: () => import('./protobuf.js'),
  telemetry: () => import('./telemetry.js'),
  topics: () => import('./topics.js'),
}).flatMap(([id, load]) => [
  { id, name: 'rdma-rpc', link: id === 'tls' ? 'tcp' : 'shm', load: async () => (await load()).ours() },
  {
    id: `${id}-by-hand`,
    name: 'plain socket',
    link: id === 'tls' ? 'tcp' : 'unix',
    load: async () => (await load()).byHand(),
  },
])

const grpcServers: readonly Listing[] = [
  { id: 'serve-grpc', name: 'serveGrpc', link: 'tcp', load: async () => (await import('./grpc-protobuf.js')).ours() },
  {
    id: 'grpc-protobuf',
    name: 'grpc-js',
    link: 'tcp',
    load: async () => (await import('./grpc-protobuf.js')).byHand(),
  },
]

const jobServers: readonly Listing[] = (['shm', 'tcp'] as const).map((link) => ({
  id: `${link}-jobs`,
  name: 'rdma-rpc',
  link,
  load: async () => (await import('./rdma-rpc-jobs.js')).rdmaRpcJobs(link),
}))

/** Their servers have the option `pool`. */
const spanTakers: readonly Listing[] = transports.map((link) => ({
  id: `${link}-spans`,
  name: 'rdma-rpc',
  link,
  load: async () => (await import('./rdma-rpc.js')).rdmaRpc(link, 'value', {}, true),
}))

/** What the RDMA link is compared with. */
const besideRdma: readonly Listing[] = [
  {
    id: 'rdma-no-windows',
    name: 'rdma-rpc, windows: false',
    link: 'rdma',
    load: async () => (await import('./rdma-rpc.js')).rdmaRpc('rdma', 'value', { windows: false }),
  },
  {
    id: 'shm-beside-rdma',
    name: 'rdma-rpc',
    link: 'shm',
    beside: 'rdma',
    load: async () => (await import('./rdma-rpc.js')).rdmaRpc('shm', 'value'),
  },
]

const rowPayloads: readonly Listing[] = (
  [
    ['struct', 'list(struct())'],
    ['evolved', 'list(struct()), old and new schema'],
    ['value', 'value()'],
  ] as const
).map(([key, label]) => ({
  id: `rows-${key}`,
  name: `rdma-rpc ${label}`,
  link: 'shm',
  load: async () => (await import('./rdma-rpc-rows.js')).rowsOverShm(key),
}))

export const onRelease = (id: string) => `${id}-release`

const released: readonly Listing[] = [...featureSets, ...rowPayloads]
  .filter(({ id }) => /-(plain|production|struct)$/.test(id))
  .map((listing) => ({ ...listing, id: onRelease(listing.id), name: `${listing.name}, last release`, isRelease: true }))

const modelServer = (
  id: string,
  name: string,
  scheme: 'shm' | 'tcp' | 'grpc',
  client: () => Promise<Pick<Contender, 'connect'>>,
): Listing => ({
  id: `model-${id}`,
  name,
  link: scheme === 'shm' ? 'shm' : 'tcp',
  load: async () => (await import('./python.js')).pythonServer(scheme, await client(), 'model_server.py'),
})

const modelServers = [
  ...(['shm', 'tcp'] as const).map((link) =>
    modelServer(link, 'rdma-rpc', link, async () => (await import('./rdma-rpc-model.js')).modelClient),
  ),
  modelServer('grpc', 'grpc-js and grpcio', 'grpc', () => findContender('grpc').load()),
]

export const catalogue: readonly Listing[] = [
  ...libraries,
  ...jobServers,
  ...modelServers,
  ...featureSets,
  ...betweenThreads,
  ...released,
  ...rowPayloads,
  ...spanTakers,
  ...besideRdma,
  ...withPython,
  ...integrations,
  ...grpcServers,
]

export const everyFeatureSet = featureNames.map((name) => `shm-${name}`)
export const everySpanTaker = spanTakers.map(({ id }) => id)
export const everyPython = ['python-shm', 'python-tcp', 'python-grpc']
export const everyValue = transports.map((link) => `${link}-value`)
/** The field for small calls. */
export const everyRpc = libraries.map(({ id }) => id).filter((id) => id !== 'tcp-struct' && id !== 'zeromq-ipc')

export function findContender(id: string): Listing {
  const listing = catalogue.find((candidate) => candidate.id === id)
  if (listing) return listing
  throw new Error(`There is no contender ${JSON.stringify(id)}. Choose from ${catalogue.map((c) => c.id).join(', ')}.`)
}

/** For work in which the codec plays no part. */
export function withoutCodec({ id, name, link }: Subject): Subject {
  return { id, name: name.replace(/ \w+\(\)$/, ''), link }
}
