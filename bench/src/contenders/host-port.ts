import { randomUUID } from 'node:crypto'
import { isIPv6 } from 'node:net'

export function joinHostPort(host: string, port: number | '*'): string {
  return `${isIPv6(host) ? `[${host}]` : host}:${port}`
}

/** Fills a whole abstract socket name, since Node 20 pads a shorter one with zeros and Python does not. */
export function uniqueName(): string {
  return `bench-${randomUUID()}`.padEnd(107, '-')
}

/** Where rdma-rpc listens: a new name, or any free port. */
export function freeAddress(link: string, host: string): string {
  return `${link}://${link === 'shm' ? `bench-${randomUUID()}` : joinHostPort(host, 0)}`
}

export function splitHostPort(address: string): { host: string; port: number } {
  const { hostname, port } = new URL(address)
  return { host: hostname.replace(/^\[|\]$/g, ''), port: Number(port) }
}
