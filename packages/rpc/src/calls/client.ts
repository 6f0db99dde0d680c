import { refuseSurplus } from '@rdma-rpc/core'
import type { CallOptions, Client } from '../api/calls.js'
import type { Service } from '../contract/contract.js'
import { compileService, type MethodSpec } from '../contract/method-spec.js'
import { callsAreObserved } from '../endpoints/diagnostics.js'
import type { Session } from '../session/session.js'
import { sendPlainOneway } from './oneway.js'
import { OutgoingCall } from './outgoing-call.js'
import { PlainCall } from './plain-call.js'
import type { Router } from './router.js'

type Stub = (input: never, options?: CallOptions) => unknown

export function createClient<S extends Service>(service: S, router: Router, surplus: []): Client<S> {
  refuseSurplus('client()', surplus, 'Give options to each call, or set them in a middleware')
  const stubs = compileService(service).map((spec) => [spec.key, createStub(spec, router)])
  return Object.fromEntries(stubs) as Client<S>
}

function createStub(spec: MethodSpec, router: Router): Stub {
  const full = (input: unknown, options?: CallOptions): unknown => new OutgoingCall(router, spec, options).start(input)
  if (spec.shape === 'channel') return (options?: CallOptions) => full(undefined, options)
  const needsMore = router.endpoint.settings.use.length > 0 || router.retries > 0 || router.balances
  if (needsMore || spec.streamsInput || spec.streamsOutput) return full

  const plainSession = (options: CallOptions | undefined): Session | undefined => {
    const session = options === undefined && !callsAreObserved() ? router.pick(spec) : undefined
    return session?.outbox.isOverLimit === false ? session : undefined
  }
  if (spec.shape === 'oneway') {
    return (input, options) => {
      const session = plainSession(options)
      return session?.caller.oneways.isReady ? sendPlainOneway(session, spec, input) : full(input, options)
    }
  }
  return (input, options) => {
    const session = plainSession(options)
    return session === undefined ? full(input, options) : PlainCall.start(session, spec, input)
  }
}
