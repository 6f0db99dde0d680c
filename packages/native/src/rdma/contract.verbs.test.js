import { describeLinkContract } from '../../../core/src/link-contract/index.fixture.js'
import { rdmaSubject } from './links.fixture.js'

describeLinkContract('RDMA', rdmaSubject())
describeLinkContract('RDMA without memory windows', rdmaSubject({ rdma: { windows: false } }))
