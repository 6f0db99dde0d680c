import {
  type Admission,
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
import { RdmaLink } from '../rdma-link.js'
import { CmId } from './cm-id.js'
import { retryCount } from './dial.js'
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
  try {
    return new RdmaListener({ host: ip, port: at.port }, settings, options)
  } catch (thrown) {
    throw explainBind(thrown, doing)
  }
}

/** On a wildcard address it has no device: each request brings its own, and the kernel adds those that appear. */
class RdmaListener implements LinkListener {
  readonly address: string
  private readonly at: HostPort
  private id: CmId
  private relistenTimer: NodeJS.Timeout | undefined = undefined
  /** Gives up each request that is admitted but not yet handed over. */
  private readonly setups = new Set<() => void>()

  constructor(
    at: HostPort,
    private readonly settings: RdmaSettings,
    private readonly options: ListenOptions,
  ) {
    this.id = this.listen(at)
    this.at = { host: at.host, port: verbs().queryId(this.id.handle).source?.port ?? at.port }
    this.address = formatAddress({ scheme: 'rdma', ...this.at })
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
    const admission = this.options.admit()
    if (typeof admission === 'string') {
      refuse(id, Refusal.exhausted, admission)
      return
    }
    void this.accept(id, request, peer, admission)
  }

  /** The link is handed over when the client's hello arrives, which may be before ESTABLISHED. Never rejects. */
  private async accept(id: CmId, request: NativeCmEvent, peer: Greeting, admission: Admission): Promise<void> {
    let link: RdmaLink | undefined
    const endSetup = (): boolean => {
      clearTimeout(timer)
      return this.setups.delete(giveUp)
    }
    const giveUp = (): void => {
      link?.abandon()
      id.close()
      if (endSetup()) admission.giveUp()
    }
    const timer = setTimeout(giveUp, Math.min(this.options.setupTimeoutMs, longestTimerMs))
    this.setups.add(giveUp)
    // Before the accept, any event means that the client or the device has gone.
    id.onEvent = giveUp
    try {
      link = await RdmaLink.create(id, this.settings, this.options.poll)
      if (peer.firstCredits === 0) await link.reserveFixedCredits()
      link.open(peer, 'listener')
      const initiatorDepth = Math.min(link.queues.initiatorDepth, request.initiatorDepth)
      const responderResources = Math.min(link.queues.responderResources, request.responderResources)
      const greeting = encodeGreeting(link.greeting)
      verbs().accept(id.handle, greeting, initiatorDepth, responderResources, retryCount, link.queues.rnrRetryCount)
    } catch (thrown) {
      if (this.setups.has(giveUp)) this.reportFailure(id, thrown)
      return giveUp()
    }
    const accepted = link
    accepted.onFirstSign = (error) => {
      if (error !== undefined) return giveUp()
      endSetup()
      admission.fill(accepted)
    }
  }

  private reportFailure(id: CmId, thrown: unknown): void {
    const err = explain(thrown, 'Cannot set its queues up')
    const isMemory = err.code === 'RESOURCE_EXHAUSTED'
    const why = isMemory ? 'it is at a limit, such as that of locked memory' : 'it could not set the connection up'
    refuse(id, isMemory ? Refusal.exhausted : Refusal.failed, `${why}. Its log has the cause and the remedy.`)
    this.options.logger.error({ err }, `Refused a client of ${this.address}. ${err.message}`)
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
