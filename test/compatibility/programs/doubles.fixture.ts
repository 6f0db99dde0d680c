// Test doubles as a user of the last release writes them: every required member by hand, and no cast to the double's
// type. So this file stops compiling when one of these types gains a required member.
import {
  type Call,
  type CallInfo,
  type Client,
  type Codec,
  type Connection,
  connect,
  createServer,
  type Handlers,
  type Middleware,
  method,
  type Peer,
  RpcError,
  type Server,
  type Stats,
  service,
} from 'rdma-rpc'

function unused(): never {
  throw new Error('The test does not use this member.')
}

const codec: Codec<string> = {
  id: 'text',
  encode: (text) => new TextEncoder().encode(text),
  decode: (bytes) => new TextDecoder().decode(bytes),
}

const stats: Stats = {
  connections: 1,
  activeCalls: 0,
  calls: 7,
  failedCalls: 0,
  bytesSent: 0,
  bytesReceived: 0,
  sends: 0,
  creditStalls: 0,
  pinnedBytes: 0,
}

const peer: Peer<undefined> = {
  address: 'tcp://192.0.2.1:7471',
  transport: 'tcp',
  certificate: undefined,
  auth: undefined,
  client: unused,
  close: async () => {},
  region: unused,
  grant: unused,
  read: unused,
  write: unused,
  fetchAdd: unused,
  compareSwap: unused,
}

const controller = new AbortController()

const info: CallInfo = {
  method: 'Greeter/greet',
  side: 'handler',
  peer: undefined,
  metadata: { tenant: 'acme' },
  replyMetadata: {},
  signal: controller.signal,
  remainingMs: 60_000,
}

const call: Call<Record<never, never>, undefined> = {
  ...info,
  peer,
  onEnd: (listener) => listener(),
  error: (reason) => new RpcError('FAILED_PRECONDITION', reason),
}

const server: Server = {
  add: () => server,
  listen: async (address) => address,
  setServing() {},
  on: () => server,
  stats: () => stats,
  close: async () => {},
  [Symbol.asyncDispose]: async () => {},
}

const connection: Connection = {
  client: unused,
  add: () => connection,
  peers: () => [peer],
  on: () => connection,
  stats: () => stats,
  close: async () => {},
  [Symbol.asyncDispose]: async () => {},
}

// The user's own code, which its tests give the doubles, and production the real things.

const Greeter = service('Greeter', { greet: method(codec, codec) })

const handlers: Handlers<typeof Greeter, undefined> = {
  greet: (name, { metadata, remainingMs }) => `${name} of ${metadata.tenant}, in time: ${remainingMs <= 60_000}`,
}

const stamp: Middleware = async ({ side, method, replyMetadata }, next) => {
  if (side === 'handler') replyMetadata.stamp = method
  await next()
}

/** Its parameters are annotated by hand, and it must still be a middleware. */
async function passOn(_call: CallInfo, next: () => Promise<void>): Promise<void> {
  await next()
}

const start = (given: Server) => given.add(Greeter, handlers).listen('tcp://127.0.0.1:0')
const describe = (given: Connection) => `${given.peers().length} peer, ${given.stats().calls} calls`

const client: Client<typeof Greeter> = { greet: async (name) => handlers.greet(name, call) }
console.log(await client.greet('double'))
await stamp(info, async () => console.log(info.replyMetadata.stamp))
console.log(await start(server), describe(connection))

const realServer = createServer({ use: [stamp, passOn] })
const realConnection = await connect(await start(realServer), { use: [stamp] })
const { greet } = realConnection.client(Greeter)
console.log(await greet('real', { parent: call, metadata: call.metadata }), describe(realConnection))
const cancelled = greet('nobody', { parent: info }).catch((error: RpcError) => error.code)
controller.abort()
console.log(await cancelled)
await realConnection.close()
await realServer.close()
