export * from '../packages/rpc/dist/testing.js'
