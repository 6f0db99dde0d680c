import type { ConnectionOptions, TlsOptions } from 'node:tls'
import {
  type Address,
  type DialOptions,
  dialTcp,
  formatAddress,
  invalid,
  type Link,
  type LinkListener,
  type ListenOptions,
  listenTcp,
} from '@rdma-rpc/core'
import { loadNative } from '../support/native.js'
import { rejectNextTurn } from '../support/promises.js'

/** For `auto://` this is its TCP link. */
export async function dialLink(address: Address, options: DialOptions, tls?: ConnectionOptions): Promise<Link> {
  checkEncryptable(address, tls)
  if (address.scheme === 'shm') return (await loadNative()).dialShm(address.name, options)
  if (address.scheme === 'rdma') return (await loadNative()).dialRdma(address, options)
  return dialTcp(address, { ...options, tls })
}

/** For `auto://` this is its TCP listener. */
export async function listenLink(address: Address, options: ListenOptions, tls?: TlsOptions): Promise<LinkListener> {
  checkEncryptable(address, tls)
  if (address.scheme === 'shm') return (await loadNative()).listenShm(address.name, options).catch(rejectNextTurn)
  if (address.scheme === 'rdma') return (await loadNative()).listenRdma(address, options).catch(rejectNextTurn)
  return listenTcp(address, { ...options, tls })
}

export function checkEncryptable(address: Address, tls: object | undefined): void {
  if (tls === undefined || address.scheme === 'tcp' || address.scheme === 'auto') return
  throw invalid(
    `Cannot use tls with ${formatAddress(address)}: ${address.scheme}:// is never encrypted. Use tcp://, or leave tls out.`,
  )
}
