import { constants } from 'node:os'
import { type Code, type HostPort, type LinkOptions, type RdmaSettings, RpcError } from '@rdma-rpc/core'
import { isSystemError } from '../../addon.js'
import { suggestAddresses } from '../../verbs/base/addresses.js'
import { type NativeCmEvent, verbs } from '../../verbs/base/bindings.js'
import { explain } from '../../verbs/base/failures.js'
import { excludedDevice } from '../paths/own-cards.js'
import { RdmaLink } from '../rdma-link.js'
import { CmId } from './cm-id.js'
import type { PathTerms } from './path-terms.js'
import { decodeGreeting, decodeRefusal, encodeGreeting, type Greeting, hasMagic, Refusal } from './private-data.js'

const resolveTimeoutMs = 5000
/** The most that the field holds. */
export const retryCount = 7
/** The reason that InfiniBand's connection manager gives when a program, not the kernel, rejected. */
const consumerReject = 28
const invalidServiceId = 8
const refusalCodes: Record<number, Code> = {
  [Refusal.incompatible]: 'FAILED_PRECONDITION',
  [Refusal.exhausted]: 'RESOURCE_EXHAUSTED',
}

/** One attempt to reach a listener. */
export interface DialPlan {
  /** With an IP address. */
  readonly to: HostPort
  readonly settings: RdmaSettings
  readonly options: LinkOptions
  readonly terms: PathTerms | undefined
  /** Begins each error. */
  readonly doing: string
  /** Runs before the link opens, and may throw to refuse the listener. */
  onAccepted?(link: RdmaLink, peer: Greeting): void
}

export async function dialOnce(plan: DialPlan, signal: AbortSignal): Promise<RdmaLink> {
  signal.throwIfAborted()
  const dial = new Dial(plan)
  const abort = (): void => dial.fail(signal.reason)
  signal.addEventListener('abort', abort)
  try {
    return await dial.outcome
  } finally {
    signal.removeEventListener('abort', abort)
  }
}

/** Resolves the address and the route, and connects: each step begins on the event that ends the last. */
class Dial {
  readonly outcome: Promise<RdmaLink>
  private settle: { resolve(link: RdmaLink): void; reject(reason: unknown): void } | undefined = undefined
  private id: CmId | undefined = undefined
  private link: RdmaLink | undefined = undefined

  constructor(private readonly plan: DialPlan) {
    this.outcome = new Promise((resolve, reject) => {
      this.settle = { resolve, reject }
    })
    this.follow(this.begin())
  }

  fail(reason: unknown): void {
    const { settle } = this
    if (settle === undefined) return
    this.settle = undefined
    this.link?.abandon()
    this.id?.close()
    settle.reject(reason)
  }

  private follow(step: Promise<void>): void {
    step.catch((thrown) => this.fail(this.explain(thrown)))
  }

  private async begin(): Promise<void> {
    const { to, settings } = this.plan
    const { sourceAddress, trafficClass } = settings
    const id = CmId.create()
    this.id = id
    id.onEvent = (event) => {
      try {
        this.step(id, event)
      } catch (thrown) {
        this.fail(this.explain(thrown))
      }
    }
    if (trafficClass !== undefined) verbs().setTrafficClass(id.handle, trafficClass)
    verbs().resolveAddress(id.handle, to.host, to.port, sourceAddress, resolveTimeoutMs)
  }

  private step(id: CmId, event: NativeCmEvent): void {
    if (event.type === 'ADDR_RESOLVED') {
      this.follow(verbs().resolveRouteInBackground(id.handle, resolveTimeoutMs))
    } else if (event.type === 'ROUTE_RESOLVED') {
      this.follow(this.connect(id))
    } else if (event.type === 'ESTABLISHED' && this.link !== undefined) {
      const peer = decodeGreeting(event.privateData)
      if (typeof peer === 'string') throw this.incompatible(peer)
      this.open(this.link, peer)
    } else {
      throw this.describe(event)
    }
  }

  private async connect(id: CmId): Promise<void> {
    const { settings, options, terms } = this.plan
    const excluded = excludedDevice(id, settings)
    if (excluded !== undefined) throw this.unavailable(`its route uses ${excluded}, which rdma.devices leaves out`)
    this.link = await RdmaLink.create(id, settings, options, terms?.kind === 'join')
    if (this.settle === undefined) return this.link.abandon()
    this.link.queues.onFailure = (why) => this.fail(this.unavailable(why))
    const { initiatorDepth, responderResources, rnrRetryCount } = this.link.queues
    const greeting = encodeGreeting({ ...this.link.queues.greeting, paths: terms })
    verbs().connect(id.handle, greeting, initiatorDepth, responderResources, retryCount, rnrRetryCount)
  }

  private open(link: RdmaLink, peer: Greeting): void {
    this.plan.onAccepted?.(link, peer)
    link.open(peer, 'dialler')
    this.settle?.resolve(link)
    this.settle = undefined
  }

  private describe({ type, status, privateData }: NativeCmEvent): RpcError {
    const detail = `${type}, status ${status}`
    if (type === 'ADDR_ERROR') return this.noRoute(detail)
    if (type === 'DEVICE_REMOVAL') return this.unavailable('the device was removed')
    // The kernel rejects like this for a server of ours too: one that closes, dies, or fails to send its refusal.
    if (type === 'REJECTED' && status === consumerReject && privateData.every((byte) => byte === 0)) {
      return this.unavailable(
        `the program there refused without a reason (${detail}). It may be closing, or not use rdma-rpc`,
      )
    }
    if (type === 'REJECTED' && (hasMagic(privateData) || status === consumerReject)) {
      const refused = decodeRefusal(privateData)
      if (typeof refused === 'string') return this.incompatible(refused)
      const code = refusalCodes[refused.refusal] ?? 'UNAVAILABLE'
      return new RpcError(code, `${this.plan.doing}: the server refused: ${refused.reason}`)
    }
    if (status === invalidServiceId || status === -constants.errno.ECONNREFUSED) {
      return this.unavailable(`nothing listens there (${detail}). Check the port, and that the server uses rdma://`)
    }
    const remedy = 'Check that the host is up and has an RDMA device, and that the network passes RDMA (try `rping`)'
    return this.unavailable(`the connection could not be set up (${detail}). ${remedy}`)
  }

  private explain(thrown: unknown): RpcError {
    if (thrown instanceof RpcError && thrown.code === 'RESOURCE_EXHAUSTED') {
      return new RpcError(thrown.code, `${this.plan.doing}. ${thrown.message}`, { cause: thrown })
    }
    const isAboutAddress = isSystemError(thrown) && thrown.syscall === 'rdma_resolve_addr' && thrown.code !== 'ENOMEM'
    return isAboutAddress ? this.noRoute(thrown.message) : explain(thrown, this.plan.doing)
  }

  private noRoute(detail: string): RpcError {
    const { sourceAddress } = this.plan.settings
    const from = sourceAddress === undefined ? '' : ` from rdma.sourceAddress ${sourceAddress}`
    return this.unavailable(`no RDMA device reaches that host${from} (${detail}). ${suggestAddresses()}`)
  }

  private incompatible(what: string): RpcError {
    const remedy = 'Check the address, and that both ends run compatible releases of rdma-rpc'
    return new RpcError('FAILED_PRECONDITION', `${this.plan.doing}: the program there ${what}. ${remedy}.`)
  }

  private unavailable(why: string): RpcError {
    return new RpcError('UNAVAILABLE', `${this.plan.doing}: ${why}.`)
  }
}
