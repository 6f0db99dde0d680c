export * from './addon.js'
export * from './memory/memfd-slab.js'
export * from './memory/pool-slab.js'
export * from './rdma/bindings.js'
