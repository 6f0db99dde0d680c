export * from '../packages/rpc/dist/grpc.js'
