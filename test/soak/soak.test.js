import { soak } from './soak.js'

for (const link of ['shm', 'tcp']) soak(link, { cycles: 200, calls: 100_000, connections: 100 })
