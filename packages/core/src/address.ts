import { isIPv6 } from 'node:net'
import { invalid, type RpcError } from './errors.js'

/** An IPv6 host has no brackets here. */
export interface HostPort {
  readonly host: string
  readonly port: number
}
export type NetworkAddress = HostPort & { readonly scheme: 'rdma' | 'tcp' | 'auto' }
export type Address = NetworkAddress | { readonly scheme: 'shm'; readonly name: string }

const networkForm = /^(rdma|tcp|auto):\/\/(?:\[([^\]]+)\]|([\w.-]+)):(\d{1,5})$/i
const shmForm = /^shm:\/\/([\w.-]{1,80})$/i

/** As in any URL, the scheme's letter case does not matter. That of a shared-memory name does. */
export function parseAddress(text: unknown): Address {
  if (typeof text !== 'string') throw malformed(`of type ${typeof text}`, 'it is not a string')
  const name = shmForm.exec(text)?.[1]
  if (name !== undefined) return { scheme: 'shm', name }
  const [, scheme, bracketed, plain, port] = networkForm.exec(text) ?? []
  const host = bracketed ?? plain
  const quoted = JSON.stringify(text)
  if (host === undefined) throw malformed(quoted, diagnose(text))
  if (bracketed !== undefined && !isIPv6(bracketed)) throw malformed(quoted, 'brackets hold an IPv6 address only')
  if (Number(port) > 65535) throw malformed(quoted, 'the port is above 65535')
  return { scheme: scheme?.toLowerCase() as NetworkAddress['scheme'], host, port: Number(port) }
}

export function formatAddress(address: Address): string {
  if (address.scheme === 'shm') return `shm://${address.name}`
  return `${address.scheme}://${isIPv6(address.host) ? `[${address.host}]` : address.host}:${address.port}`
}

/** For an IP address, not a name. */
export function isLoopback(ip: string): boolean {
  return ip === '::1' || /^(::ffff:)?127\./i.test(ip)
}

function diagnose(text: string): string {
  if (/^shm:\/\//i.test(text)) return 'the name must be 1 to 80 letters, digits, dots, dashes or underscores'
  if (!/^(rdma|tcp|auto):\/\//i.test(text)) return 'its scheme is missing or unknown'
  if (!/:\d+$/.test(text)) return 'it does not end in a port'
  return 'the host or port is not valid (an IPv6 address needs brackets)'
}

function malformed(what: string, why: string): RpcError {
  return invalid(
    `Cannot use the address ${what}: ${why}. Write rdma://host:port, tcp://host:port, auto://host:port or shm://name.`,
  )
}
