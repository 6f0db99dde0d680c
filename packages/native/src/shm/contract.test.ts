import { BlockPool, holdSpan } from '@rdma-rpc/core'
import { describeLinkContract } from '../../../core/src/link-contract/index.fixture.js'
import { createPoolSlab } from '../memory/pool-slab.js'
import { dialShm } from './dial.js'
import { logger, newName } from './links.fixture.js'
import { listenShm } from './listen.js'

describeLinkContract('shm', {
  listen: (options) => listenShm(newName(), options),
  dial: (address, options) => dialShm(address.slice('shm://'.length), options),
  createPool: (bytes) => new BlockPool(createPoolSlab(bytes), logger),
  holdSpan,
})
