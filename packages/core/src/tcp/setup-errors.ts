import { type Code, messageOf, RpcError } from '../errors.js'
import { protocolVersion } from '../link.js'
import { type NoPreamble, type Preamble, Verdict } from './preamble.js'

type Diagnosis = readonly [code: Code, causeAndRemedy: string]

const unknownHost: Diagnosis = ['UNAVAILABLE', 'the host name is unknown. Check its spelling, or use an IP address']
const noRoute: Diagnosis = ['UNAVAILABLE', 'there is no route to that host. Check the address and the network']
const noTls: Diagnosis = ['FAILED_PRECONDITION', 'the server does not speak TLS. Give `tls` to both ends or to neither']
const noFiles: Diagnosis = ['RESOURCE_EXHAUSTED', 'too many files are open. Raise the limit with `ulimit -n`']
const everywhere = { ENOTFOUND: unknownHost, EAI_AGAIN: unknownHost, EMFILE: noFiles, ENFILE: noFiles }

const listenDiagnoses: Readonly<Record<string, Diagnosis>> = {
  ...everywhere,
  EADDRINUSE: [
    'UNAVAILABLE',
    'the port is in use. Stop what listens there or choose another port; port 0 picks a free one',
  ],
  EADDRNOTAVAIL: [
    'INVALID_ARGUMENT',
    'this machine does not have that address. Use one of its own, or 0.0.0.0 for all',
  ],
  EACCES: ['PERMISSION_DENIED', 'this user may not use that port. Choose one above 1023'],
}

const dialDiagnoses: Readonly<Record<string, Diagnosis>> = {
  ...everywhere,
  ECONNREFUSED: ['UNAVAILABLE', 'nothing is listening there. Start the server, or check the host and port'],
  ETIMEDOUT: ['UNAVAILABLE', 'the host does not answer. Check the address and any firewall'],
  EHOSTUNREACH: noRoute,
  ENETUNREACH: noRoute,
  ERR_SSL_WRONG_VERSION_NUMBER: noTls,
  ERR_SSL_PACKET_LENGTH_TOO_LONG: noTls,
  ERR_TLS_CERT_ALTNAME_INVALID: [
    'UNAUTHENTICATED',
    "the server's certificate is for another name. Connect to a name that it lists, or set `tls.servername`",
  ],
}

export function listenError(address: string, cause: unknown): RpcError {
  const diagnosis = listenDiagnoses[codeOf(cause)] ?? ['UNAVAILABLE', 'the system refused. Check the address']
  return describe(`Cannot listen on ${address}`, diagnosis, cause)
}

export function tlsOptionsError(doing: string, cause: unknown): RpcError {
  return describe(
    doing,
    ['INVALID_ARGUMENT', 'the `tls` options are not usable. Give `key`, `cert` and `ca` as PEM'],
    cause,
  )
}

/** How far a TLS connection came: `rejected` is this end's verdict on the server's certificate. */
export type TlsProgress = 'none' | 'started' | 'rejected' | 'secured'

export function dialError(address: string, answer: Preamble | NoPreamble, tls: TlsProgress): RpcError {
  const doing = `Cannot connect to ${address}`
  if ('ended' in answer) return describe(doing, diagnoseEnd(codeOf(answer.ended), tls), answer.ended)
  if ('verdict' in answer) return describe(doing, diagnoseVerdict(answer), undefined)
  const start = JSON.stringify(answer.foreignBytes.toString('latin1', 0, 16).replace(/[^ -~]/g, '.'))
  const why = `what listens there is not an rdma-rpc server (it answered ${start}). Check the port`
  return describe(doing, ['UNAVAILABLE', why], undefined)
}

function diagnoseEnd(code: string, tls: TlsProgress): Diagnosis {
  const known = dialDiagnoses[code]
  if (known !== undefined) return known
  if (tls === 'rejected') {
    return ['UNAUTHENTICATED', "the server's certificate is not trusted. Give its authority in `tls.ca`, or renew it"]
  }
  const clientCertificate = 'give one that it trusts in `tls.cert` and `tls.key`'
  if (/ALERT_.*(CERTIFICATE|UNKNOWN_CA)/.test(code)) {
    return ['UNAUTHENTICATED', `the server wants a client certificate: ${clientCertificate}`]
  }
  if (code.startsWith('ERR_SSL_')) {
    return [
      'FAILED_PRECONDITION',
      'the TLS handshake failed. Check the certificates, versions and ciphers of both ends',
    ]
  }
  const closed = 'the connection ended during set-up'
  // Node drops a client whose certificate it does not trust without an alert, just as a dying server would.
  return tls === 'secured'
    ? ['UNAVAILABLE', `${closed}. If the server asks for a client certificate, ${clientCertificate}`]
    : ['UNAVAILABLE', `${closed}. Check that an rdma-rpc server listens there, and read its log`]
}

function diagnoseVerdict(answer: Preamble): Diagnosis {
  if (answer.version !== protocolVersion) {
    const versions = `the server speaks version ${answer.version} of the protocol, and this end version ${protocolVersion}`
    return ['FAILED_PRECONDITION', `${versions}. Upgrade rdma-rpc on the older end`]
  }
  if (answer.verdict === Verdict.needsTls) {
    return ['FAILED_PRECONDITION', 'the server requires TLS. Give `tls` to connect()']
  }
  const code = answer.verdict === Verdict.full ? 'RESOURCE_EXHAUSTED' : 'UNAVAILABLE'
  return [code, `the server refused: ${answer.reason.replace(/\.$/, '')}`]
}

function describe(doing: string, [code, causeAndRemedy]: Diagnosis, cause: unknown): RpcError {
  if (cause === undefined) return new RpcError(code, `${doing}: ${causeAndRemedy}.`)
  return new RpcError(code, `${doing}: ${causeAndRemedy} (${codeOf(cause) || messageOf(cause)}).`, { cause })
}

function codeOf(error: unknown): string {
  const code = (error as { code?: unknown } | null | undefined)?.code
  return typeof code === 'string' ? code : ''
}
