export type { Access, Block, Code, PathStats, Span, Transport } from '@rdma-rpc/core'
export { isSpan, RpcError } from '@rdma-rpc/core'
// The inferred type of a contract mentions it, and under pnpm a user's declarations cannot reach its own package.
export type { StandardSchemaV1 } from '@standard-schema/spec'
export type {
  Call,
  CallInfo,
  CallOptions,
  CallWithBlocks,
  Cancellable,
  Channel,
  Client,
  Handler,
  Handlers,
  Metadata,
  Middleware,
  MiddlewareCall,
  Stream,
} from './api/calls.js'
export type {
  Connection,
  ConnectionStats,
  ConnectOptions,
  Exposed,
  RpcConnection,
  RpcServer,
  Server,
  ServerOptions,
  ServerStats,
  Stats,
} from './api/endpoints.js'
export type { Grant, Peer, ReadableRegion, RemoteRegion, WritableRegion } from './api/peer.js'
export type { Pool } from './api/pool.js'
export { type BatchOptions, batched } from './calls/batching/batched.js'
export type { ChannelMethod, Method, OnewayMethod, Service, Streamed } from './contract/contract.js'
export { channel, isError, method, oneway, service, stream } from './contract/contract.js'
export type { Codec, Payload, TensorData, TensorType } from './encoding/index.js'
export { bytes, Tensor, value } from './encoding/index.js'
export { connect } from './endpoints/connect.js'
export { createServer } from './endpoints/server.js'
export { httpStatus } from './http-status.js'
export { createPool } from './memory/create-pool.js'
export { move } from './memory/move.js'
export { isRegion } from './memory/region.js'
export { dict, type Infer, type InferInput, list, oneOf, optional, struct, tensor } from './schemas.js'
export { type Topic, topic } from './streams/topic.js'
