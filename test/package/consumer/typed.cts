import { strictEqual } from 'node:assert'
import * as required from 'rdma-rpc'

import('rdma-rpc').then((imported) => strictEqual(imported.RpcError, required.RpcError))
require('./round-trips.cjs')(required)
