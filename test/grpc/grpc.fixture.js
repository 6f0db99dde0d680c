import { create, fromBinary, toBinary } from '@bufbuild/protobuf'
import grpc from '@grpc/grpc-js'
import { serveGrpc } from 'rdma-rpc/grpc'
import { onTestFinished } from 'vitest'
import { localServer } from '../support/index.js'
import { Item, handlers as shopHandlers, store } from './shop.fixture.js'

const encode = (item) => Buffer.from(toBinary(Item, create(Item, item)))
const decode = (bytes) => fromBinary(Item, bytes)
const same = (bytes) => bytes

export function metadataOf(entries = {}) {
  const metadata = new grpc.Metadata()
  for (const [key, value] of Object.entries(entries)) metadata.set(key, value)
  return metadata
}

/** Resolves to the result with the call's `headers`, or rejects with an error whose `code` is the status's name. */
function settle(start) {
  let call
  const settled = new Promise((resolve, reject) => {
    call = start((error, result) => (error ? reject(named(error)) : resolve(result)))
  })
  return Object.assign(settled, { call })
}

export const named = (error) => Object.assign(error, { code: grpc.status[error.code] })

/** A grpc-js client with a connection of its own, until the end of the test. */
export function grpcClient(address, { credentials = grpc.credentials.createInsecure(), ...options } = {}) {
  const defaults = { 'grpc.use_local_subchannel_pool': 1, 'grpc.enable_http_proxy': 0 }
  const client = new grpc.Client(address, credentials, { ...defaults, ...options })
  onTestFinished(() => client.close())
  const shop = (method) => [`/shop.Store/${method}`, encode, decode]
  return {
    getItem: (item, metadata, more = {}) =>
      settle((done) => client.makeUnaryRequest(...shop('GetItem'), item, metadataOf(metadata), more, done)),
    watch: (item, metadata) => client.makeServerStreamRequest(...shop('Watch'), item, metadataOf(metadata)),
    sum: (metadata) => settle((done) => client.makeClientStreamRequest(...shop('Sum'), metadataOf(metadata), done)),
    trade: (metadata) => client.makeBidiStreamRequest(...shop('Trade'), metadataOf(metadata)),
    /** These two take and give bytes. */
    unary: (path, bytes, metadata) =>
      settle((done) => client.makeUnaryRequest(path, same, same, bytes, metadataOf(metadata), done)),
    stream: (path, bytes, metadata) => client.makeBidiStreamRequest(path, same, same, metadataOf(metadata)).end(bytes),
  }
}

/** A server of the shop in this process, and a client of its gRPC port. */
export async function serveShop({ handlers, server: serverOptions, grpc: grpcOptions, client } = {}) {
  const server = await localServer(serverOptions)
  const address = await serveGrpc(server, '127.0.0.1:0', grpcOptions)
  server.add(store, { ...shopHandlers, ...handlers })
  return { server, address, client: grpcClient(address, client) }
}
