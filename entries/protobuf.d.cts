export * from '../packages/rpc/dist/protobuf.js'
