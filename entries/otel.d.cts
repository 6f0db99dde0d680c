export * from '../packages/rpc/dist/otel.js'
