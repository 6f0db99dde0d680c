export * from '../packages/rpc/dist/verbs.js'
