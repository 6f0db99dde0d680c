// A run in which the sanitizers are not loaded would pass, and show nothing.
import { readFileSync } from 'node:fs'
import { loadAddon } from '@rdma-rpc/native'
import { expect } from 'vitest'

loadAddon()
const maps = readFileSync('/proc/self/maps', 'utf8')
for (const file of ['sanitize/rdma_rpc.node', 'libasan', 'libubsan']) expect(maps).toContain(file)
