import { testBulkTransfer } from './bulk.fixture.js'

const address = `rdma://${process.env.RDMA_RPC_TEST_HOST}:0`
// A checksum of this size keeps an emulated peer from answering for a while.
const keepalive = false

testBulkTransfer('RDMA with memory windows', address, 2 ** 28, { keepalive })
testBulkTransfer('RDMA with a domain for each connection', address, 2 ** 28, { keepalive, rdma: { windows: false } })
