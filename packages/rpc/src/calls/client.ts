import { refuseSurplus } from '@rdma-rpc/core'
import type { CallOptions, Client } from '../api/calls.js'
import type { Service } from '../contract/contract.js'
import { compileService, type MethodSpec } from '../contract/method-spec.js'
import { OutgoingCall } from './outgoing-call.js'
import type { Router } from './router.js'

type Stub = (input: never, options?: CallOptions) => unknown

export function createClient<S extends Service>(service: S, router: Router, surplus: []): Client<S> {
  refuseSurplus('client()', surplus, 'Give options to each call, or set them in a middleware')
  const stubs = compileService(service).map((spec) => [spec.key, createStub(spec, router)])
  return Object.fromEntries(stubs) as Client<S>
}

function createStub(spec: MethodSpec, router: Router): Stub {
  if (spec.shape === 'channel')
    return (options?: CallOptions) => new OutgoingCall(router, spec, undefined).start(options)
  return (input, options) => new OutgoingCall(router, spec, input).start(options)
}
