import { isIPv6 } from 'node:net'

export function joinHostPort(host: string, port: number | '*'): string {
  return `${isIPv6(host) ? `[${host}]` : host}:${port}`
}

export function splitHostPort(address: string): { host: string; port: number } {
  const { hostname, port } = new URL(address)
  return { host: hostname.replace(/^\[|\]$/g, ''), port: Number(port) }
}
