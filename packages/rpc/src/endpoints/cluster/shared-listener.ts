import {
  type Address,
  formatAddress,
  type LinkListener,
  type ListenOptions,
  parseAddress,
  performance,
  sleep,
} from '@rdma-rpc/core'
import { listenLink } from '../links.js'
import { hostOf, type ListenOptionsFor, type Offer, offerOf, privateAddress } from '../offer.js'
import { within } from '../time-limit.js'
import { joinRoster, type Membership, Roster } from './roster.js'

/** How long an address may be neither free nor on a roster, as while its holder exits, before that is an error. */
const handoverMs = 1000
const firstPauseMs = 2
const longestPauseMs = 200

/** The addresses of this worker. Listening on one of them twice is an error, as it is outside a cluster. */
const joined = new Set<string>()

/**
 * Lets the workers of a cluster listen on one shm:// or rdma:// address, which only one process can bind. Whoever binds
 * it is its holder, and sends clients on to the workers' private addresses in turn. When it goes, another takes over.
 */
export async function listenShared(
  address: Address,
  scheme: 'shm' | 'rdma',
  optionsFor: ListenOptionsFor,
): Promise<LinkListener> {
  if (joined.has(formatAddress(address))) return listenLink(address, optionsFor({}))
  const own = await listenLink(privateAddress(scheme, hostOf(address)), optionsFor({}))
  const listener = new SharedListener(address, own, optionsFor)
  try {
    await listener.takePart((error) => {
      throw error
    })
    joined.add(listener.address)
    return listener
  } catch (error) {
    await listener.close()
    throw error
  }
}

class SharedListener implements LinkListener {
  private readonly options: ListenOptions
  private readonly stopper = new AbortController()
  /** The holder has the first two, and any other worker the third. */
  private shared: LinkListener | undefined = undefined
  private roster: Roster | undefined = undefined
  private membership: Membership | undefined = undefined
  private rejoining: Promise<void> | undefined = undefined

  constructor(
    private at: Address,
    private readonly own: LinkListener,
    optionsFor: ListenOptionsFor,
  ) {
    this.options = optionsFor({ nextWorker: () => this.nextWorker() })
  }

  get address(): string {
    return formatAddress(this.at)
  }

  /** The address is freed before the others hear of it, so the first of them finds it free. */
  async close(): Promise<void> {
    this.stopper.abort()
    await this.rejoining
    joined.delete(this.address)
    await this.shared?.close()
    await Promise.all([this.roster?.close(), this.membership?.close(), this.own.close()])
  }

  private nextWorker(): Offer | undefined {
    const next = this.roster?.next()
    return next && offerOf(next)
  }

  /** Tries until it holds the address, is on its holder's roster, or is closed. */
  async takePart(onOverdue: (error: unknown) => void): Promise<void> {
    let overdueAt = performance.now() + handoverMs
    for (let pauseMs = firstPauseMs; !this.stopper.signal.aborted; pauseMs = Math.min(2 * pauseMs, longestPauseMs)) {
      // A failure proves nothing if the attempt began in time: a busy holder may only just have gone.
      const isOverdue = performance.now() >= overdueAt
      try {
        return await this.hold().catch((error) => this.follow(error))
      } catch (error) {
        if (isOverdue) {
          overdueAt = Infinity
          onOverdue(error)
        }
      }
      await sleep(pauseMs)
    }
  }

  private async hold(): Promise<void> {
    this.shared ??= await listenLink(this.at, this.options)
    this.at = parseAddress(this.shared.address)
    this.roster = await Roster.open(this.at, this.options)
  }

  private async follow(whyNotHolder: unknown): Promise<void> {
    if (this.shared !== undefined) throw whyNotHolder
    try {
      const join = (signal: AbortSignal) => joinRoster(this.at, this.own.address, this.options, signal)
      this.membership = await within(this.options.setupTimeoutMs, this.stopper.signal, this.at, join)
    } catch {
      throw whyNotHolder
    }
    void this.membership.ended.then(() => {
      const message = 'Cannot take over the address of the cluster. Trying on.'
      this.rejoining = this.takePart((err) => this.options.logger.warn({ address: this.address, err }, message))
    })
  }
}
