import { Cancellation, clearTimeout, invalid, parseAddress, performance, RpcError, setTimeout } from '@rdma-rpc/core'
import type { BalanceOptions, ConnectOptions, RpcConnection } from '../api/endpoints.js'
import type { Peer } from '../api/peer.js'
import { forTarget, type MiddlewareHooks } from '../support/middleware-hooks.js'
import { rejectNextTurn } from '../support/promises.js'
import { BackendSet } from './backend-set.js'
import { Balancer } from './balancing/balancer.js'
import { ClientConnection, SingleConnection } from './connection.js'
import type { Target } from './dialler.js'
import { Endpoint } from './endpoint.js'
import { checkEncryptable } from './links.js'
import { Resolver } from './resolver.js'
import { checkClientSettings, checkSettings } from './settings.js'

/** Once one server has answered, the others get this long, or as long again as it took, before `connect` resolves. */
const minWaitForOthersMs = 1000

/** As a `Peer` it stands for the current connection. */
export function connect(
  address: string,
  options?: ConnectOptions & { connections?: undefined },
): Promise<RpcConnection & Peer>
/** Balances over several `connections` to one address, as to reach every worker of a cluster. */
export function connect(address: string, options: BalanceOptions): Promise<RpcConnection>
/** Balances over every address that the names resolve to. For one server's memory use `peers()` or `region.peer`. */
export function connect(addresses: string[], options?: BalanceOptions): Promise<RpcConnection>
export async function connect(where: string | string[], options: BalanceOptions = {}): Promise<RpcConnection> {
  const settings = checkClientSettings(options)
  const { tls, resolveIntervalMs } = settings
  const common = checkSettings(options)
  const use = common.use.map((each) => (each as MiddlewareHooks)[forTarget]?.([where].flat()) ?? each)
  const endpoint = new Endpoint({ ...common, use }, 'connect')
  const isSingle = !Array.isArray(where) && options.connections === undefined
  const needsBalancer = !isSingle || options.maxCallsPerServer !== undefined
  const backends = needsBalancer ? new Balancer(endpoint, settings, !isSingle) : new BackendSet(endpoint, settings)
  const addresses = (Array.isArray(where) ? where : [where]).map(parseAddress)
  for (const address of addresses) checkEncryptable(address, tls)
  const what = `Connecting to ${[where].flat().join(', ')}`

  if (!Array.isArray(where)) {
    await reachFirst(backends, what, async () => addresses.map((address) => ({ address, tls })))
    return isSingle ? new SingleConnection(backends) : new ClientConnection(backends)
  }
  if (addresses.length === 0) throw invalid('connect() needs at least one address.')
  const resolver = new Resolver(addresses, tls, resolveIntervalMs)
  await reachFirst(backends, what, async () => {
    const { targets, problems } = await resolver.resolve()
    if (targets.length === 0) throw summarise(problems)
    return targets
  })
  if (resolver.hasNames) backends.follow(resolver)
  return new ClientConnection(backends)
}

/** Resolves with at least one server connected. Otherwise it leaves nothing behind. */
async function reachFirst(backends: BackendSet, what: string, findTargets: () => Promise<Target[]>): Promise<void> {
  const { signal, timeoutMs } = backends.settings
  const startedAt = performance.now()
  let cancellation: Cancellation | undefined
  let timer: NodeJS.Timeout | undefined
  try {
    await new Promise<void>((resolve, reject) => {
      const onCancelled = (error: RpcError): void => {
        if (backends.latest === undefined || signal?.aborted) reject(error)
        else resolve()
      }
      cancellation = new Cancellation(what, { onCancelled }).watch({ signal, timeoutMs })
      const onAttemptOver = (): void => {
        if (backends.latest === undefined || cancellation === undefined) return
        timer ??= setTimeout(resolve, Math.max(minWaitForOthersMs, performance.now() - startedAt))
      }
      findTargets()
        .then((targets) => Promise.all(backends.setTargets(targets).map((attempt) => attempt.then(onAttemptOver))))
        .then(() => (backends.latest === undefined ? reject(summarise(backends.problems)) : resolve()), reject)
    })
  } catch (error) {
    void backends.close(0)
    return rejectNextTurn(error)
  } finally {
    cancellation?.stop()
    cancellation = undefined
    clearTimeout(timer)
  }
  backends.release()
}

/** A server's refusal says more than another's absence. */
function summarise(problems: RpcError[]): RpcError {
  const cause = problems.find(({ code }) => code !== 'UNAVAILABLE') ?? problems[0]
  if (cause === undefined) return new RpcError('UNAVAILABLE', 'No server could be reached.')
  if (problems.length === 1) return cause
  return new RpcError(cause.code, `None of ${problems.length} addresses could be reached. ${cause.message}`, { cause })
}
