// A grpc-js client against `serveGrpc`, and against a grpc-js server with the same messages and codec.
import { promisify } from 'node:util'
import {
  Client,
  credentials,
  type handleUnaryCall,
  type MethodDefinition,
  Server,
  ServerCredentials,
} from '@grpc/grpc-js'
import { createServer, type Handlers } from 'rdma-rpc'
import { serveGrpc } from 'rdma-rpc/grpc'
import { protobufService } from 'rdma-rpc/protobuf'
import type { Entry } from '../load/payloads.js'
import type { Contender } from './contender.js'
import { options } from './grpc.js'
import { joinHostPort } from './host-port.js'
import { Bench, payload } from './protobuf.js'

const serialize = (entry: Entry) => Buffer.from(payload.encode(entry))
const echo: MethodDefinition<Entry, Entry> = {
  path: '/Bench/Echo',
  requestStream: false,
  responseStream: false,
  requestSerialize: serialize,
  requestDeserialize: payload.decode,
  responseSerialize: serialize,
  responseDeserialize: payload.decode,
}

const connect: Contender['connect'] = async (address) => {
  const client = new Client(address, credentials.createInsecure(), options)
  await promisify(client.waitForReady.bind(client))(Date.now() + 60_000)
  return {
    echo: (sent) =>
      new Promise((resolve, reject) => {
        client.makeUnaryRequest(echo.path, serialize, payload.decode, sent, (error, out) =>
          error ? reject(error) : resolve(out as Entry),
        )
      }),
    close: () => client.close(),
  }
}

export const ours = (): Contender => ({
  connect,
  async serve(host) {
    const bench = protobufService(Bench)
    const server = createServer().add(bench, { echo: (entry: unknown) => entry } as Handlers<typeof bench>)
    return { address: await serveGrpc(server, joinHostPort(host, 0)) }
  },
})

export const byHand = (): Contender => ({
  connect,
  async serve(host) {
    const server = new Server(options)
    const handler: handleUnaryCall<Entry, Entry> = (call, reply) => reply(null, call.request)
    server.addService({ echo }, { echo: handler })
    const bind = promisify(server.bindAsync.bind(server))
    return { address: joinHostPort(host, await bind(joinHostPort(host, 0), ServerCredentials.createInsecure())) }
  },
})
