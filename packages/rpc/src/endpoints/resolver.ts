import { isIP } from 'node:net'
import type { ConnectionOptions } from 'node:tls'
import {
  type Address,
  builtins,
  clearTimeout,
  formatAddress,
  messageOf,
  performance,
  RpcError,
  setTimeout,
} from '@rdma-rpc/core'
import type { Target } from './dialler.js'

/** However many servers are lost at once, the names are not resolved more often than this. */
const minPauseMs = 1000

/** Turns a balancer's addresses into one target for each IP address, again and again. */
export class Resolver {
  /** A name that stops resolving keeps its targets: an outage of DNS must not drop healthy servers. */
  private readonly known = new Map<Address, Target[]>()
  private onTargets: ((targets: Target[]) => void) | undefined = undefined
  private timer: NodeJS.Timeout | undefined = undefined
  private resolvedAt = 0

  constructor(
    private readonly addresses: readonly Address[],
    private readonly tls: ConnectionOptions | undefined,
    private readonly intervalMs: number,
  ) {}

  get hasNames(): boolean {
    return this.addresses.some((address) => address.scheme !== 'shm' && isIP(address.host) === 0)
  }

  /** `problems` says why names did not resolve. */
  async resolve(): Promise<{ targets: Target[]; problems: RpcError[] }> {
    const problems: RpcError[] = []
    const lookUp = async (address: Address): Promise<void> => {
      try {
        this.known.set(address, await this.targetsOf(address))
      } catch (cause) {
        const message = `Cannot connect to ${formatAddress(address)}: the name does not resolve (${messageOf(cause)}).`
        problems.push(new RpcError('UNAVAILABLE', message, { cause }))
      }
    }
    await Promise.all(this.addresses.map(lookUp))
    this.resolvedAt = performance.now()
    return { targets: this.addresses.flatMap((address) => this.known.get(address) ?? []), problems }
  }

  watch(onTargets: (targets: Target[]) => void): void {
    this.onTargets = onTargets
    this.schedule(this.intervalMs)
  }

  /** A lost server may have moved. */
  hurry(): void {
    if (this.timer === undefined) return
    this.schedule(this.resolvedAt + Math.min(minPauseMs, this.intervalMs) - performance.now())
  }

  stop(): void {
    this.onTargets = undefined
    clearTimeout(this.timer)
  }

  private schedule(waitMs: number): void {
    clearTimeout(this.timer)
    if (this.onTargets === undefined) return
    this.timer = setTimeout(
      async () => {
        this.timer = undefined
        const { targets } = await this.resolve()
        this.onTargets?.(targets)
        this.schedule(this.intervalMs)
      },
      Math.max(0, waitMs),
    )
  }

  private async targetsOf(address: Address): Promise<Target[]> {
    if (address.scheme === 'shm' || isIP(address.host) !== 0) return [{ address, tls: this.tls }]
    const tls = this.tls && { servername: address.host, ...this.tls }
    const found = await builtins.dns.lookup(address.host, { all: true })
    return found.map(({ address: host }) => ({ address: { ...address, host }, tls }))
  }
}
