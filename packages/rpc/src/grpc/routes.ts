import type { DescMethod, DescService } from '@bufbuild/protobuf'
import { createConnectRouter, type HandlerContext } from '@connectrpc/connect'
import type { Compression, UniversalHandler } from '@connectrpc/connect/protocol'
import { compressionGzip } from '@connectrpc/connect-node'
import { RpcError } from '@rdma-rpc/core'
import { Refusal } from '../calls/refusal.js'
import { Registry, type Served } from '../calls/registry.js'
import { type Service, service } from '../contract/contract.js'
import { compileService } from '../contract/method-spec.js'
import type { ProtocolHost } from '../endpoints/protocol-host.js'
import { reflection } from '../endpoints/reflection.js'
import { protobufService } from '../protobuf.js'
import { serviceDescriptors } from '../support/protobuf-descriptors.js'
import type { Target } from './call.js'
import { DecodedReader } from './decoded-payload.js'
import { HealthService } from './health.js'
import { Descriptors, type ReflectionRequest } from './reflection.js'
import { Health, reflectionServices } from './standard-services.js'
import { callOf } from './translation.js'

export interface Route extends Target {
  readonly handle: UniversalHandler
}

/** A health check holds only a service's name, and a stranger must not make the server read or inflate more. */
const maxPublicBytes = 4096

const unknownMethod = new Refusal(
  new RpcError(
    'UNIMPLEMENTED',
    'The server has no such method. Over gRPC it serves only those of a protobufService().',
  ),
)

/** Connect's handler for each method that gRPC clients can call. Services that are added later are served too. */
export class Routes {
  readonly health: HealthService
  private byPath = new Map<string, Route>()
  private unknown!: Route
  private descriptors!: Descriptors
  private knownServices = -1
  private readonly gzip = oneAtATime(compressionGzip)

  constructor(
    private readonly host: ProtocolHost,
    private readonly publicHealth: boolean,
  ) {
    this.health = new HealthService(host)
  }

  /** An unknown method has a route too, so that it is refused only after `authenticate`, in the client's protocol. */
  find(url: string): Route {
    if (this.knownServices !== this.host.endpoint.registry.services.size) this.build()
    return this.byPath.get(url.split('?', 1)[0] as string) ?? this.unknown
  }

  /** A user's own health or reflection service takes the place of the standard one. */
  private build(): void {
    const { registry } = this.host.endpoint
    const users = [...registry.services.values()].filter((contract) => serviceDescriptors.has(contract))
    const standard = [Health, ...(this.host.hasReflection ? reflectionServices : [])].filter(
      ({ typeName }) => !users.some(({ name }) => name === typeName),
    )
    this.knownServices = registry.services.size
    this.descriptors = new Descriptors([
      ...users.map((each) => serviceDescriptors.get(each) as DescService),
      ...standard,
    ])
    this.byPath = new Map()
    for (const contract of users) this.addService(serviceDescriptors.get(contract) as DescService, contract, registry)
    for (const descriptor of standard) {
      if (descriptor === Health) this.addHealth()
      else this.addReflection(descriptor)
    }
    this.unknown = {
      ...this.createRoute(Health.methods[0] as DescMethod, callSingle),
      method: unknownMethod,
      isPublic: false,
    }
  }

  private addService(descriptor: DescService, contract: Service, registry: Registry): void {
    for (const [index, spec] of compileService(contract).entries()) {
      const served = registry.resolve(spec.signature) as Served
      const method = { ...served, input: new DecodedReader(spec) }
      const described = descriptor.methods[index]
      this.add({
        ...this.createRoute(described as DescMethod, spec.streamsOutput ? callStreaming : callSingle),
        method,
      })
    }
  }

  /** Its calls have the name of the native reflection, so that middleware which guards that guards this too. */
  private addReflection(descriptor: DescService): void {
    const [list] = Object.values(protobufService(descriptor).methods)
    const contract = service(reflection.name, { list: list as NonNullable<typeof list> })
    const answer = (request: ReflectionRequest): object => this.descriptors.answer(request)
    const registry = new Registry()
    registry.add(contract, {
      async *list(requests: AsyncIterable<ReflectionRequest>) {
        for await (const request of requests) yield answer(request)
      },
    })
    this.addService(descriptor, contract, registry)
  }

  private addHealth(): void {
    const [check, watch] = Health.methods as [DescMethod, DescMethod]
    type Request = { service: string }
    this.add(this.createRoute(check, ({ service }: Request) => this.health.check(service)))
    this.add(this.createRoute(watch, ({ service }: Request, context) => this.health.watch(service, callOf(context))))
  }

  private add(route: Route): void {
    this.byPath.set(route.handle.requestPath, route)
  }

  private createRoute(
    descriptor: DescMethod,
    implementation: (input: never, context: HandlerContext) => unknown,
  ): Route {
    // Connect's defaults would drop a misspelt key, and replace bytes that are not UTF-8.
    const textDecoder = new TextDecoder('utf-8', { fatal: true })
    const jsonOptions = { registry: this.descriptors.registry, ignoreUnknownFields: false, textDecoder }
    const isPublic = this.publicHealth && descriptor.parent.typeName === Health.typeName
    const { handlers } = createConnectRouter({
      readMaxBytes: Math.min(this.host.endpoint.settings.maxMessageBytes, isPublic ? maxPublicBytes : Infinity),
      acceptCompression: [this.gzip],
      // Clients offer gzip whether or not they want it, and it would slow every larger reply.
      compressMinBytes: Infinity,
      jsonOptions,
    }).rpc(descriptor, implementation as never)
    return { descriptor, handle: handlers[0] as UniversalHandler, method: undefined, isPublic }
  }
}

async function callSingle(input: unknown, context: HandlerContext): Promise<unknown> {
  const call = callOf(context)
  await call.start(input, context)
  return (await call.readOutputs().next()).value
}

async function* callStreaming(input: unknown, context: HandlerContext): AsyncIterable<unknown> {
  const call = callOf(context)
  await call.start(input, context)
  yield* call.readOutputs()
}

/** The memory budget sees a message only once it is whole, so many small requests must not all inflate at once. */
function oneAtATime(compression: Compression): Compression {
  let latest: Promise<unknown> = Promise.resolve()
  return {
    ...compression,
    decompress(bytes, maxBytes) {
      const inflated = latest.then(() => compression.decompress(bytes, maxBytes))
      latest = inflated.then(ignore, ignore)
      return inflated
    },
  }
}

function ignore(): void {}
