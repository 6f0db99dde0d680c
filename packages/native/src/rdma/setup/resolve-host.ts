import { lookup } from 'node:dns/promises'
import { isIP, SocketAddress } from 'node:net'
import { isLoopback, messageOf, RpcError } from '@rdma-rpc/core'
import { suggestAddresses } from '../../verbs/base/addresses.js'
import { rdmaProblem } from '../diagnosis.js'

export function isWildcard(ip: string): boolean {
  return ip === '0.0.0.0' || ip === '::' || ip === '::ffff:0.0.0.0'
}

/** The IP address to give the connection manager, which is never a loopback one. */
export async function resolveHost(host: string, doing: string): Promise<string> {
  const found = isIP(host) !== 0 ? [{ address: host }] : await lookUp(host, doing)
  const ip = found.map(({ address }) => canonical(address)).find((address) => !isLoopback(address))
  if (ip === undefined) throw loopbackError(doing)
  return ip
}

/** The kernel takes a loopback listener for one on every device, and cannot always connect to it. */
export function loopbackError(doing: string): RpcError {
  return unusable(doing, "RDMA cannot use a loopback address; within one host use a device's own address, or shm://")
}

export function wildcardError(doing: string): RpcError {
  return unusable(doing, "a wildcard address is only for listening; use the address of the server's device")
}

function unusable(doing: string, why: string): RpcError {
  const instead = rdmaProblem('No other address would work either')?.message ?? `${suggestAddresses()}.`
  return new RpcError('INVALID_ARGUMENT', `${doing}: ${why}. ${instead}`)
}

/** So that every spelling of `::1` and `::` is recognised. A zone is kept as written. */
export function canonical(ip: string): string {
  return isIP(ip) === 6 && !ip.includes('%') ? new SocketAddress({ address: ip, family: 'ipv6' }).address : ip
}

async function lookUp(host: string, doing: string): Promise<{ address: string }[]> {
  try {
    return await lookup(host, { all: true })
  } catch (cause) {
    const message = `${doing}: the name does not resolve (${messageOf(cause)}). Check it, or use an IP address.`
    throw new RpcError('UNAVAILABLE', message, { cause })
  }
}
