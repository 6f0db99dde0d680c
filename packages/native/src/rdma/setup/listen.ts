import {
  builtins,
  checkRdmaOptions,
  clearInterval,
  clearTimeout,
  formatAddress,
  type HostPort,
  type LinkListener,
  type ListenOptions,
  longestTimerMs,
  type RdmaSettings,
  RpcError,
  setInterval,
  setTimeout,
} from '@rdma-rpc/core'
import { isSystemError } from '../../addon.js'
import { suggestAddresses } from '../../verbs/base/addresses.js'
import { type NativeCmEvent, verbs } from '../../verbs/base/bindings.js'
import { explain } from '../../verbs/base/failures.js'
import { OpenDevice } from '../../verbs/base/open-device.js'
import { rdmaProblem } from '../diagnosis.js'
import { checkDevices, excludedDevice, offeredAddresses } from '../paths/own-cards.js'
import { PathSet } from '../paths/path-set.js'
import { RdmaLink } from '../rdma-link.js'
import { CmId } from './cm-id.js'
import { retryCount } from './dial.js'
import { type PathTerms, tokenBytes } from './path-terms.js'
import { decodeGreeting, encodeGreeting, encodeRefusal, type Greeting, Refusal } from './private-data.js'
import { isWildcard, resolveHost } from './resolve-host.js'

const backlog = 1024
const relistenMs = 500

export async function listenRdma(at: HostPort, options: ListenOptions): Promise<LinkListener> {
  const settings = checkRdmaOptions(options.rdma)
  const doing = `Cannot listen on ${formatAddress({ scheme: 'rdma', ...at })}`
  const ip = await resolveHost(at.host, doing)
  const problem = rdmaProblem(doing)
  if (problem !== undefined) throw problem
  await OpenDevice.openAll()
  checkDevices(settings, doing)
  try {
    return new RdmaListener({ host: ip, port: at.port }, settings, options)
  } catch (thrown) {
    throw explainBind(thrown, doing)
  }
}

/** Takes the link of a request that was admitted, or nothing if its set-up has failed. Called once. */
type HandOver = (link?: RdmaLink) => void

/** On a wildcard address it has no device: each request brings its own, and the kernel adds those that appear. */
class RdmaListener implements LinkListener {
  readonly address: string
  private readonly at: HostPort
  private id: CmId
  private relistenTimer: NodeJS.Timeout | undefined = undefined
  /** Gives up each request that is admitted but not yet handed over. */
  private readonly setups = new Set<() => void>()
  /** The connections that further paths can join, by their tokens. */
  private readonly joinable = new Map<string, PathSet>()

  constructor(
    at: HostPort,
    private readonly settings: RdmaSettings,
    private readonly options: ListenOptions,
  ) {
    this.id = this.listen(at)
    this.at = { host: at.host, port: verbs().queryId(this.id.handle).source?.port ?? at.port }
    this.address = formatAddress({ scheme: 'rdma', ...this.at })
  }

  get hosts(): string[] | undefined {
    const { host } = this.at
    return isWildcard(host) ? offeredAddresses(host, this.settings).map(({ address }) => address) : undefined
  }

  async close(): Promise<void> {
    clearInterval(this.relistenTimer)
    this.id.close()
    for (const giveUp of this.setups) giveUp()
  }

  private listen({ host, port }: HostPort): CmId {
    const id = CmId.create()
    try {
      // It counts on iWARP only. Elsewhere the accepting end takes the class from the client's request.
      if (this.settings.trafficClass !== undefined) verbs().setTrafficClass(id.handle, this.settings.trafficClass)
      verbs().bind(id.handle, host, port)
      // Binding has opened the device, and only a `OpenDevice` closes it again when it is removed.
      if (!isWildcard(host)) OpenDevice.of(id.handle)
      const excluded = excludedDevice(id, this.settings)
      if (excluded !== undefined) {
        const why = `that address is on ${excluded}, which rdma.devices leaves out`
        throw new RpcError(
          'INVALID_ARGUMENT',
          `Cannot listen on ${formatAddress({ scheme: 'rdma', host, port })}: ${why}.`,
        )
      }
      verbs().listen(id.handle, backlog)
    } catch (thrown) {
      id.close()
      throw thrown
    }
    id.onEvent = (event) => {
      if (event.request !== undefined) this.onRequest(new CmId(event.request), event)
      else if (event.type === 'DEVICE_REMOVAL' || event.type === 'ADDR_CHANGE') this.awaitDevice(event.type)
    }
    return id
  }

  /** Nothing announces that an address has a device again, so keep trying. */
  private awaitDevice(event: string): void {
    const { address, options } = this
    this.id.close()
    this.relistenTimer = setInterval(() => {
      try {
        this.id = this.listen(this.at)
      } catch {
        return
      }
      clearInterval(this.relistenTimer)
      options.logger.info({ address }, 'The RDMA listener has a device again.')
    }, relistenMs)
    options.logger.warn({ address, event }, 'The RDMA listener lost its device, and will serve again when it returns.')
  }

  private onRequest(id: CmId, request: NativeCmEvent): void {
    const { logger } = this.options
    const peer = decodeGreeting(request.privateData)
    if (typeof peer === 'string') {
      const from = verbs().queryId(id.handle).destination?.host
      refuse(id, Refusal.incompatible, `the client ${peer}.`)
      logger.debug({ address: this.address, from }, `Refused a client that ${peer}.`)
      return
    }
    const excluded = excludedDevice(id, this.settings)
    if (excluded !== undefined) {
      refuse(id, Refusal.failed, `that address is on ${excluded}, which its rdma.devices leaves out.`)
      return
    }
    const handOver = this.admit(peer.paths)
    if (typeof handOver === 'string') refuse(id, Refusal.exhausted, handOver)
    else void this.accept(id, request, peer, handOver)
  }

  /** Returns the reason for a refusal, if there is one. A further path takes no place among the connections. */
  private admit(terms: PathTerms | undefined): HandOver | string {
    if (terms?.kind === 'join') return this.joinable.get(terms.token)?.admit(terms.id) ?? 'it has no such connection.'
    const admission = this.options.admit()
    if (typeof admission === 'string') return admission
    return (link) => (link === undefined ? admission.giveUp() : admission.fill(link))
  }

  /** Gives the link further paths, if its client can use them and either host has several cards. */
  private offerPaths(link: RdmaLink, terms: PathTerms | undefined): PathTerms | undefined {
    if (terms?.kind !== 'ask') return undefined
    const addresses = offeredAddresses(this.at.host, this.settings)
    const cards = Math.max(terms.cards, new Set(addresses.map(({ card }) => card)).size)
    if (cards < 2) return undefined
    const token = builtins.crypto.randomBytes(tokenBytes).toString('hex')
    link.paths = new PathSet(link, { cards, logger: this.options.logger, onEnded: () => this.joinable.delete(token) })
    this.joinable.set(token, link.paths)
    return { kind: 'offer', token, addresses }
  }

  /** The link is handed over when the client's hello arrives, which may be before ESTABLISHED. Never rejects. */
  private async accept(id: CmId, request: NativeCmEvent, peer: Greeting, handOver: HandOver): Promise<void> {
    let link: RdmaLink | undefined
    const endSetup = (): boolean => {
      clearTimeout(timer)
      return this.setups.delete(giveUp)
    }
    const giveUp = (): void => {
      link?.abandon()
      id.close()
      if (endSetup()) handOver()
    }
    const timer = setTimeout(giveUp, Math.min(this.options.setupTimeoutMs, longestTimerMs))
    this.setups.add(giveUp)
    // Before the accept, any event means that the client or the device has gone.
    id.onEvent = giveUp
    try {
      link = await RdmaLink.create(id, this.settings, this.options, peer.paths?.kind === 'join')
      const paths = this.offerPaths(link, peer.paths)
      link.open(peer, 'listener')
      const initiatorDepth = Math.min(link.queues.initiatorDepth, request.initiatorDepth)
      const responderResources = Math.min(link.queues.responderResources, request.responderResources)
      const greeting = encodeGreeting({ ...link.queues.greeting, paths })
      verbs().accept(id.handle, greeting, initiatorDepth, responderResources, retryCount, link.queues.rnrRetryCount)
    } catch (thrown) {
      if (this.setups.has(giveUp)) this.reportFailure(id, thrown, peer.paths?.kind === 'join')
      return giveUp()
    }
    const accepted = link
    accepted.onFirstReceive = (error) => {
      if (error !== undefined) return giveUp()
      endSetup()
      handOver(accepted)
    }
  }

  private reportFailure(id: CmId, thrown: unknown, isFurtherPath: boolean): void {
    const err = explain(thrown, 'Cannot set its queues up')
    const isMemory = err.code === 'RESOURCE_EXHAUSTED'
    const why = isMemory ? 'it is at a limit, such as that of locked memory' : 'it could not set the connection up'
    refuse(id, isMemory ? Refusal.exhausted : Refusal.failed, `${why}. Its log has the cause and the remedy.`)
    if (isFurtherPath) this.options.logger.debug({ err }, `Refused a further path to ${this.address}. ${err.message}`)
    else this.options.logger.error({ err }, `Refused a client of ${this.address}. ${err.message}`)
  }
}

function refuse(id: CmId, refusal: Refusal, reason: string): void {
  try {
    verbs().reject(id.handle, encodeRefusal(refusal, reason))
  } catch {
    // The client has given up already. Closing the id rejects it in any case.
  }
  id.close()
}

function explainBind(thrown: unknown, doing: string): RpcError {
  if (!isSystemError(thrown) || (thrown.syscall !== 'rdma_bind_addr' && thrown.syscall !== 'rdma_listen')) {
    return explain(thrown, doing)
  }
  const { code, message } = thrown
  const options = { cause: thrown }
  if (code === 'EADDRINUSE') {
    const remedy = 'Stop what listens there (`rdma resource show cm_id`), or choose another port; 0 picks a free one'
    return new RpcError('UNAVAILABLE', `${doing}: the port is in use (${message}). ${remedy}.`, options)
  }
  if (code === 'EACCES') {
    const why = `this user may not use the port (${message}). Choose one above 1023`
    return new RpcError('PERMISSION_DENIED', `${doing}: ${why}.`, options)
  }
  if (code !== 'ENODEV' && code !== 'EADDRNOTAVAIL') return explain(thrown, doing)
  return new RpcError(
    'UNAVAILABLE',
    `${doing}: no RDMA device has that address (${message}). ${suggestAddresses()}.`,
    options,
  )
}
