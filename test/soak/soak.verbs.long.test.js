import { soak } from './soak.js'

soak('rdma', { cycles: 500, calls: 200_000, connections: 200 })
