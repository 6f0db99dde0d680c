import { checkObject, checkOptionNames, createLinkPair, invalid, namesOf, RpcError } from '@rdma-rpc/core'
import type { Client, Handlers } from './api/calls.js'
import type { EndpointOptions } from './api/endpoints.js'
import { agreeInProcess } from './connection/handshake.js'
import { Session } from './connection/session.js'
import type { Service } from './contract/contract.js'
import { compileService } from './contract/method-spec.js'
import { Endpoint } from './endpoints/endpoint.js'
import { checkSettings, endpointOptions } from './endpoints/settings.js'

/** The options of a server that do not concern its link or its handshake. `use` runs around the handlers. */
export interface TestOptions<Auth = unknown>
  extends Omit<EndpointOptions<Auth>, 'expose' | 'rdma' | 'poll' | 'keepalive'> {
  /** What handlers find in `call.peer.auth`, as if `authenticate` had returned it. */
  auth?: Auth
}

const { expose, rdma, poll, keepalive, ...optionNames } = namesOf(endpointOptions)

/**
 * A client whose calls are encoded, validated and served as over a network, but within this thread. A method without a
 * handler fails with UNIMPLEMENTED. It keeps no process alive; disposing of it cancels the calls that still run.
 */
export function testClient<S extends Service, Auth = unknown>(
  service: S,
  handlers: Partial<Handlers<NoInfer<S>, NoInfer<Auth>>>,
  options: TestOptions<Auth> = {},
): Client<S> & AsyncDisposable {
  checkOptionNames('testClient()', options, { ...optionNames, auth: true })
  const settings = checkSettings({ ...(options as EndpointOptions), keepalive: false })
  const server = new Endpoint(settings, 'connection')
  server.add(service, withDefaults(service, checkObject('The handlers', handlers)), [])
  const client = new Endpoint({ ...settings, use: [] }, 'connect')

  const [clientLink, serverLink] = createLinkPair('tcp://test-client:0')
  const calling = new Session(clientLink, client, 0)
  const serving = new Session(serverLink, server, 1)
  serving.auth = options.auth
  agreeInProcess(calling, serving)
  client.open(calling)
  server.open(serving)
  for (const session of [calling, serving]) session.handshakeInbox.forward()

  const dispose = async (): Promise<void> => void (await Promise.all([calling.close(0), serving.close(0)]))
  const stubs = calling.peer.client(service)
  return Object.defineProperty(stubs, Symbol.asyncDispose, { value: dispose }) as Client<S> & AsyncDisposable
}

/** Handlers are looked up at each call, so a test may replace one, or spy on it, after it has made the client. */
function withDefaults(service: Service, handlers: object): object {
  const complete = compileService(service).map(({ key, name }) => {
    const find = (): unknown => {
      const handler: unknown = Reflect.get(handlers, key)
      return handler === Reflect.get(Object.prototype, key) ? undefined : handler
    }
    if (!['function', 'undefined'].includes(typeof find())) throw invalid(`The handler of ${name} must be a function.`)
    const run = (input: unknown, call: object): unknown => {
      const handler = find()
      if (typeof handler === 'function') return handler.call(handlers, input, call)
      throw new RpcError('UNIMPLEMENTED', `testClient() was given no handler for ${name}.`)
    }
    return [key, run]
  })
  return Object.fromEntries(complete)
}
