import { soak } from './soak.js'

for (const link of ['shm', 'tcp']) soak(link, { cycles: 10_000, calls: 10_000_000, connections: 1000 })
