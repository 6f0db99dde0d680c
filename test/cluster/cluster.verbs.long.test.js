import { testCluster } from './cluster.fixture.js'

testCluster('rdma', () => `rdma://${process.env.RDMA_RPC_TEST_HOST}:0`, 'rdma')
