import { randomUUID } from 'node:crypto'
import { testBulkTransfer } from './bulk.fixture.js'

testBulkTransfer('shared memory', `shm://test-${randomUUID()}`, 2 ** 30)
testBulkTransfer('TCP', 'tcp://127.0.0.1:0', 2 ** 30)
