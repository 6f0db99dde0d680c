import * as rpc from 'rdma-rpc'
import 'rdma-rpc/verbs'
import roundTrips from './round-trips.cjs'

await roundTrips(rpc)
