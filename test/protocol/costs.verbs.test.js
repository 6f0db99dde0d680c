import { testDecodingCosts } from './decoding-costs.fixture.js'

testDecodingCosts('rdma', { peers: 5, rows: 5000 })
