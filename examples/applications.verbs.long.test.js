import { testApplications } from './applications.fixture.js'

testApplications(() => `rdma://${process.env.RDMA_RPC_TEST_HOST}:0`)
