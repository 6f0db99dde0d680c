import { execFileSync } from 'node:child_process'
import type { ConnectionOptions, TlsOptions } from 'node:tls'
import type { Contender } from './contender.js'
import { plainSocket } from './plain-socket.js'
import { withFeatures } from './production.js'

const NAME = 'bench.test'

function createIdentity(): { key: string; cert: string } {
  const key = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-keyout', '-']
  const subject = ['-subj', `/CN=${NAME}`, '-addext', `subjectAltName=DNS:${NAME}`, '-days', '1']
  const pem = execFileSync('openssl', ['req', '-x509', ...key, ...subject], { encoding: 'utf8', stdio: 'pipe' })
  const at = pem.indexOf('-----BEGIN CERTIFICATE')
  return { key: pem.slice(0, at), cert: pem.slice(at) }
}

/** The server makes a certificate, which reaches the client with the address. */
function withTls(create: (tls: TlsOptions & ConnectionOptions) => Contender): Contender {
  return {
    async serve(host) {
      const identity = createIdentity()
      const { address } = await create(identity).serve(host)
      return { address: JSON.stringify([address, identity.cert]) }
    },
    connect(addressAndCertificate) {
      const [address, ca] = JSON.parse(addressAndCertificate)
      return create({ ca, servername: NAME }).connect(address)
    },
  }
}

export const ours = () => withTls((tls) => withFeatures('tcp', { tls }))
export const byHand = () => withTls((tls) => plainSocket('tcp', { tls }))
