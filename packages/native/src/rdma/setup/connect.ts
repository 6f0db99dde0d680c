// A client's connection: the choice of its first path, and how it opens the others.
import {
  checkRdmaOptions,
  type DialOptions,
  formatAddress,
  type HostPort,
  isLoopback,
  type Link,
  type RdmaSettings,
  RpcError,
} from '@rdma-rpc/core'
import { verbs } from '../../verbs/base/bindings.js'
import { OpenDevice } from '../../verbs/base/open-device.js'
import { rdmaProblem } from '../diagnosis.js'
import { checkDevices, ownAddresses } from '../paths/own-cards.js'
import { type PathDialler, PathSet } from '../paths/path-set.js'
import { type OfferedAddress, planRoutes, type Route } from '../paths/routes.js'
import type { RdmaLink } from '../rdma-link.js'
import { type DialPlan, dialOnce } from './dial.js'
import { firstToSucceed } from './failover.js'
import type { PathTerms } from './path-terms.js'
import { canonical, isWildcard, loopbackError, resolveHost, wildcardError } from './resolve-host.js'

/** How long a route is tried alone: briefly after a lost connection, and otherwise long enough for a busy server. */
const headStartAfterLossMs = 250
const headStartMs = 2000
const pathTimeoutMs = 5000
const mostKnownServers = 1024

interface KnownServer {
  readonly addresses: readonly OfferedAddress[]
  readonly link: WeakRef<RdmaLink>
}

/** By the address that was dialled, from a connection's start until its goodbye. After a loss it names the other cards. */
const knownServers = new Map<string, KnownServer>()

export async function dialRdma({ host, port }: HostPort, options: DialOptions): Promise<Link> {
  const settings = checkRdmaOptions(options.rdma)
  options.signal.throwIfAborted()
  const doing = `Cannot connect to ${formatAddress({ scheme: 'rdma', host, port })}`
  const ip = await untilAborted(prepare(host, options.hosts, settings, doing), options.signal)
  return new Connect({ host: ip, port }, settings, options, doing).run()
}

/** Resolves to the server's IP address, once this host's devices are open. */
async function prepare(
  host: string,
  hosts: DialOptions['hosts'],
  settings: RdmaSettings,
  doing: string,
): Promise<string> {
  const { sourceAddress } = settings
  const ip = await resolveHost(hosts === undefined || hosts.includes(host) ? host : (hosts[0] ?? host), doing)
  if (isWildcard(ip)) throw wildcardError(doing)
  if (sourceAddress !== undefined && isLoopback(canonical(sourceAddress))) throw loopbackError(doing)
  const problem = rdmaProblem(doing)
  if (problem !== undefined) throw problem
  await OpenDevice.openAll()
  checkDevices(settings, doing)
  return ip
}

function untilAborted<T>(step: Promise<T>, signal: AbortSignal): Promise<T> {
  return firstToSucceed([() => step], headStartMs, signal, () => {})
}

/** The ends of an attempt. Without a local address the routing table chooses. */
type Ends = Pick<Route, 'remoteAddress'> & Partial<Route>

class Connect {
  private readonly name: string

  constructor(
    private readonly to: HostPort,
    private readonly settings: RdmaSettings,
    private readonly options: DialOptions,
    private readonly doing: string,
  ) {
    this.name = formatAddress({ scheme: 'rdma', ...to })
  }

  run(): Promise<RdmaLink> {
    const known = knownServers.get(this.name)
    const wasLost = known !== undefined && known.link.deref()?.isEnding !== false
    const attempts = this.endsToTry(known).map((ends) => (signal: AbortSignal) => this.dialFirst(ends, signal))
    return firstToSucceed(attempts, wasLost ? headStartAfterLossMs : headStartMs, this.options.signal, (link) =>
      link.abandon(),
    )
  }

  /** The address that was asked for comes first, unless a card of this host is nearer to another that is offered. */
  private endsToTry(known: KnownServer | undefined): Ends[] {
    const { settings, options, to } = this
    const asked: Ends = { remoteAddress: to.host }
    const offered = known?.addresses ?? options.hosts?.map((address, card) => ({ address, card })) ?? []
    if (settings.devices === undefined && known === undefined && offered.length <= 1) return [asked]
    const { sourceAddress } = settings
    const locals = ownAddresses(settings).filter(
      ({ address }) => sourceAddress === undefined || address === canonical(sourceAddress),
    )
    const routes = planRoutes(locals, offered.length > 0 ? offered : [{ address: to.host, card: 0 }])
    const direct = routes.filter(({ remoteAddress }) => remoteAddress === to.host)
    const others = routes.filter((route) => !direct.includes(route))
    if (options.hosts !== undefined && direct.length === 0) return [...others, asked]
    return settings.devices === undefined ? [asked, ...others, ...direct.slice(1)] : [...direct, ...others, asked]
  }

  private dialFirst(ends: Ends, signal: AbortSignal): Promise<RdmaLink> {
    const { settings, options, to } = this
    const cards = (settings.devices ?? verbs().listDevices()).length
    const terms: PathTerms | undefined = settings.sourceAddress === undefined ? { kind: 'ask', cards } : undefined
    const isRemembered = ends.remoteAddress !== to.host && !options.hosts?.includes(ends.remoteAddress)
    const onAccepted: DialPlan['onAccepted'] = (link, { paths }) => {
      const offer = paths?.kind === 'offer' && terms !== undefined ? paths : undefined
      if (isRemembered && !offer?.addresses.some(({ address }) => address === to.host)) {
        throw new RpcError(
          'UNAVAILABLE',
          `${this.doing}: its other address ${ends.remoteAddress} now has another server.`,
        )
      }
      if (offer !== undefined) this.addPaths(link, offer.token, offer.addresses, cards)
    }
    return dialOnce({ ...this.planFor(ends, settings, this.doing), terms, onAccepted }, signal)
  }

  private addPaths(link: RdmaLink, token: string, addresses: readonly OfferedAddress[], ownCards: number): void {
    const { name, settings } = this
    const known = { addresses, link: new WeakRef(link) }
    knownServers.delete(name)
    knownServers.set(name, known)
    if (knownServers.size > mostKnownServers) knownServers.delete(knownServers.keys().next().value as string)
    const dialler: PathDialler = {
      routes: () => planRoutes(ownAddresses(settings), addresses, link.route),
      dial: (route, id, signal) => this.dialFurther(route, { kind: 'join', token, id }, signal),
    }
    link.paths = new PathSet(link, {
      cards: Math.max(ownCards, new Set(addresses.map(({ card }) => card)).size),
      logger: this.options.logger,
      dialler,
      onEnded(saidGoodbye) {
        if (saidGoodbye && knownServers.get(name) === known) knownServers.delete(name)
      },
    })
  }

  private async dialFurther(route: Route, terms: PathTerms, signal: AbortSignal): Promise<RdmaLink> {
    const doing = `Cannot open a path to ${route.remoteAddress}`
    const plan = { ...this.planFor(route, this.settings, doing), terms }
    const timeout = AbortSignal.timeout(pathTimeoutMs)
    try {
      return await dialOnce(plan, AbortSignal.any([signal, timeout]))
    } catch (thrown) {
      if (!timeout.aborted) throw thrown
      throw new RpcError('UNAVAILABLE', `${doing}: it does not answer. Check the cable, and the routes of both hosts.`)
    }
  }

  private planFor(ends: Ends, settings: RdmaSettings, doing: string): Omit<DialPlan, 'terms'> {
    const sourceAddress = ends.localAddress ?? settings.sourceAddress
    const to = { host: ends.remoteAddress, port: this.to.port }
    return { to, settings: { ...settings, sourceAddress }, options: this.options, doing }
  }
}
