import { describeLinkContract, rdmaSubject } from './links.fixture.js'

describeLinkContract('RDMA', rdmaSubject())
describeLinkContract('RDMA without memory windows', rdmaSubject({ rdma: { windows: false } }))
