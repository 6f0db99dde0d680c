import {
  type Address,
  FrameType,
  invalid,
  type LinkListener,
  type ListenOptions,
  parseAddress,
  RpcError,
  refuseSurplus,
} from '@rdma-rpc/core'
import type { Handlers } from '../api/calls.js'
import type { EndpointOptions, RpcServer, ServerOptions, ServerStats } from '../api/endpoints.js'
import type { CloseOptions, Peer } from '../api/peer.js'
import { graceOf } from '../connection/drain.js'
import type { Service } from '../contract/contract.js'
import { compileService } from '../contract/method-spec.js'
import { encodeFields } from '../wire/fields.js'
import { listenAuto } from './auto-listener.js'
import { listenShared } from './cluster/shared-listener.js'
import { isClusterWorker, whenWorkerRetires } from './cluster/worker.js'
import { Endpoint } from './endpoint.js'
import { Handshakes } from './handshakes.js'
import { checkEncryptable, listenLink } from './links.js'
import { Monitor } from './monitor.js'
import type { Entrance } from './offer.js'
import type { Protocol, ProtocolHost } from './protocol-host.js'
import { addReflection } from './reflection.js'
import { checkServerSettings, checkSettings, type ServerSettings } from './settings.js'

export function createServer<Auth = undefined>(options: ServerOptions<Auth> = {}): RpcServer<Auth> {
  return new ListeningServer(options)
}

/** `user` names the function that was given the server. */
export function protocolHostOf(server: unknown, user: string): ProtocolHost {
  if (server instanceof ListeningServer) return ListeningServer.hostOf(server)
  throw invalid(`${user} takes a server from createServer().`)
}

class ListeningServer<Auth> implements RpcServer<Auth> {
  readonly #settings: ServerSettings
  readonly #endpoint: Endpoint
  readonly #handshakes: Handshakes
  readonly #monitor: Monitor | undefined
  /** Those that are still starting, too. One that fails to start leaves undefined. */
  readonly #listeners = new Set<Promise<LinkListener | undefined>>()
  readonly #protocols = new Set<Protocol>()
  #unwatchWorker: (() => void) | undefined
  #closed: Promise<unknown> | undefined

  constructor(options: ServerOptions<Auth>) {
    this.#settings = checkServerSettings(options as ServerOptions<unknown>)
    this.#endpoint = new Endpoint(checkSettings(options as EndpointOptions), 'connection', this.#settings)
    this.#handshakes = new Handshakes(this.#endpoint, this.#settings)
    if (this.#settings.reflection) addReflection(this.#endpoint.registry)
    this.#monitor = this.#settings.monitor ? new Monitor(this.#endpoint) : undefined
    this.#endpoint.publishStats(() => this.stats())
  }

  static hostOf(server: ListeningServer<unknown>): ProtocolHost {
    return {
      endpoint: server.#endpoint,
      handshakes: server.#handshakes,
      tls: server.#settings.tls,
      hasReflection: server.#settings.reflection,
      listen(address, protocol, start) {
        server.#protocols.add(protocol)
        return server.#listen(address, start)
      },
    }
  }

  add<S extends Service>(service: S, handlers: Handlers<S, Auth>, ...surplus: []): this {
    this.#endpoint.add(service, handlers, surplus)
    return this
  }

  async listen(text: string, ...surplus: []): Promise<string> {
    refuseSurplus('listen()', surplus, 'Give options such as tls to createServer()')
    const address = parseAddress(text)
    checkEncryptable(address, this.#settings.tls)
    return this.#listen(text, () => this.#startListener(address))
  }

  setServing(serving: boolean, service?: Service): void {
    if (typeof serving !== 'boolean') throw invalid('setServing() takes true or false.')
    const handshakes = this.#handshakes
    const { health } = handshakes
    if (service === undefined) handshakes.health = { ...health, serving }
    else {
      compileService(service)
      const others = health.notServing.filter((name) => name !== service.name)
      handshakes.health = { ...health, notServing: serving ? others : [...others, service.name] }
    }
    const body = encodeFields(handshakes.health)
    for (const session of handshakes.clients) session.outbox.post(FrameType.health, 0, body)
    for (const protocol of this.#protocols) protocol.onHealthChanged()
  }

  on(event: 'connection' | 'disconnect', listener: (peer: Peer<Auth>) => void): this {
    this.#endpoint.on(event, listener)
    return this
  }

  off(event: 'connection' | 'disconnect', listener: (peer: Peer<Auth>) => void): this {
    this.#endpoint.off(event, listener)
    return this
  }

  stats(): ServerStats {
    const { usedBytes: memoryBytes, maxBytes: maxMemoryBytes } = this.#endpoint.memory
    return { ...this.#endpoint.stats(), ...this.#endpoint.dispatcher.stats(), memoryBytes, maxMemoryBytes }
  }

  async close(options?: CloseOptions): Promise<void> {
    const graceMs = graceOf(options)
    this.#unwatchWorker?.()
    this.#monitor?.close()
    const listeners = [...this.#listeners].map(async (starting) => (await starting)?.close())
    this.#listeners.clear()
    this.#handshakes.close()
    const sessions = this.#handshakes.clients.map((session) => session.close(graceMs))
    const protocols = [...this.#protocols].map((protocol) => protocol.drain(graceMs))
    this.#closed = Promise.all([this.#closed, ...listeners, ...sessions, ...protocols])
    await this.#endpoint.closeAfter(this.#closed, graceMs)
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close()
  }

  async #listen(text: string, start: () => Promise<LinkListener>): Promise<string> {
    this.#checkOpen(text)
    // As `worker.disconnect()` closes an HTTP server, so that the worker exits when its running calls have ended.
    if (isClusterWorker()) this.#unwatchWorker ??= whenWorkerRetires(() => void this.close({ graceMs: Infinity }))
    const starting = start()
    const settled: Promise<LinkListener | undefined> = starting.catch(() => void this.#listeners.delete(settled))
    this.#listeners.add(settled)
    const listener = await starting
    this.#checkOpen(text)
    return listener.address
  }

  /** Node.js itself shares a TCP port among the workers of a cluster. */
  #startListener(address: Address): Promise<LinkListener> {
    const optionsFor = (entrance: Entrance): ListenOptions => this.#listenOptions(entrance)
    const { scheme } = address
    if (scheme === 'auto') return listenAuto(address, optionsFor, this.#settings.tls)
    if (scheme !== 'tcp' && isClusterWorker()) return listenShared(address, scheme, optionsFor)
    return listenLink(address, optionsFor({}), this.#settings.tls)
  }

  #listenOptions(entrance: Entrance): ListenOptions {
    const { logger, poll, rdma } = this.#endpoint.settings
    return {
      logger,
      poll,
      rdma,
      setupTimeoutMs: this.#handshakes.timeoutMs,
      admit: () => this.#handshakes.admit(entrance),
    }
  }

  #checkOpen(address: string): void {
    if (this.#closed === undefined) return
    throw new RpcError('FAILED_PRECONDITION', `Cannot listen on ${address}: the server is closed. Create a new one.`)
  }
}
