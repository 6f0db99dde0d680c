require('rdma-rpc/verbs')
require('./round-trips.cjs')(require('rdma-rpc'))
