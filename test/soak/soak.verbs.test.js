import { soak } from './soak.js'

soak('rdma', { cycles: 10, calls: 1000, connections: 10 })
