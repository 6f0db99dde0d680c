import { describeLinkContract } from '../link-contract/index.fixture.js'
import { makeCertificate } from './certificates.fixture.js'
import { tcpSubject } from './tcp.fixture.js'

const identity = makeCertificate('server')

describeLinkContract('TCP', tcpSubject())
describeLinkContract('TLS', tcpSubject(identity, { ca: identity.cert }))
