export * from '../packages/rpc/dist/index.js'
