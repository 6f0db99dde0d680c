import { readFileSync } from 'node:fs'
import type { ConnectionOptions } from 'node:tls'
import { longestTimerMs, messageOf, parseAddress } from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'
import type { Connection } from '../api/endpoints.js'
import type { Peer } from '../api/peer.js'
import { connect } from '../index.js'
import { type Arguments, type Flag, UsageError } from './command.js'
import type { Output } from './output.js'
import { decodeText } from './text-input.js'

const defaultTimeoutMs = 10_000

export const connectionFlags: Record<string, Flag> = {
  credential: { value: 'KEY=VALUE', help: 'A credential, which other users can see in `ps`; may be repeated' },
  'credential-file': {
    value: 'KEY=FILE',
    help: "A credential from a file's text, less its last newline; may be repeated",
  },
  tls: { help: "Use TLS with Node's authorities; each of the next four implies TLS" },
  ca: { value: 'FILE', help: 'The authorities to trust instead, in PEM' },
  cert: { value: 'FILE', help: 'A client certificate, for mutual TLS' },
  key: { value: 'FILE', help: 'Its private key' },
  servername: { value: 'NAME', help: "The name in the server's certificate, if the address has another" },
  timeout: { value: 'MS', help: `For connecting and for each answer (default ${defaultTimeoutMs}; streams have none)` },
}

export function givenTimeoutMs(given: Arguments): number | undefined {
  return given.count('timeout', longestTimerMs)
}

export function timeoutMsOf(given: Arguments): number {
  return givenTimeoutMs(given) ?? defaultTimeoutMs
}

/** Connects to the first operand, or to `address`, for as long as `use` takes. */
export async function withConnection<T>(
  given: Arguments,
  output: Output,
  use: (connection: Connection & Peer) => Promise<T>,
  address = given.operands[0],
): Promise<T> {
  const connection = await connect(checkedAddress(address), {
    credentials: credentialsOf(given),
    tls: tlsOf(given),
    timeoutMs: timeoutMsOf(given),
    logger: output.logger,
    reconnect: false,
  })
  try {
    const result = await use(connection)
    await connection.close()
    return result
  } finally {
    // After a failure, the server may be one that no longer answers.
    await connection.close({ graceMs: 0 })
  }
}

function checkedAddress(address: string | undefined): string {
  try {
    parseAddress(address)
    return address as string
  } catch (cause) {
    throw new UsageError(messageOf(cause))
  }
}

function credentialsOf(given: Arguments): Metadata {
  const fromFiles = given
    .pairs('credential-file')
    .map(([key, path]) => [key, readText('credential-file', path).replace(/\r?\n$/, '')])
  return Object.fromEntries([...given.pairs('credential'), ...fromFiles])
}

function tlsOf(given: Arguments): ConnectionOptions | undefined {
  if (!['tls', 'ca', 'cert', 'key', 'servername'].some((flag) => given.has(flag))) return undefined
  if (given.has('cert') !== given.has('key')) throw new UsageError('--cert and --key go together.')
  const tls: ConnectionOptions = given.has('servername') ? { servername: given.last('servername') } : {}
  for (const flag of ['ca', 'cert', 'key'] as const) {
    const path = given.last(flag)
    if (path !== undefined) tls[flag] = readText(flag, path)
  }
  return tls
}

function readText(flag: string, path: string): string {
  try {
    return decodeText(readFileSync(path), `The file of --${flag}`)
  } catch (cause) {
    if (cause instanceof UsageError) throw cause
    throw new UsageError(`Cannot read the file of --${flag}: ${messageOf(cause)}.`)
  }
}
