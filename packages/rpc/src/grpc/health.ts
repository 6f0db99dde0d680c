import { Code, ConnectError } from '@connectrpc/connect'
import { serves } from '../connection/health.js'
import type { ProtocolHost } from '../endpoints/protocol-host.js'
import type { GrpcCall } from './call.js'
import { Health, ServingStatus } from './standard-services.js'

/** gRPC's health service, which follows `setServing`. As on the native port, it runs no middleware and is never shed. */
export class HealthService {
  private readonly watchers = new Set<GrpcCall>()
  private isClosed = false

  constructor(private readonly host: ProtocolHost) {}

  check(service: string): { status: number } {
    const status = this.statusOf(service)
    if (status !== ServingStatus.SERVICE_UNKNOWN) return { status }
    throw new ConnectError('The server has no service of that name. Leave it empty to ask about all.', Code.NotFound)
  }

  async *watch(service: string, call: GrpcCall): AsyncIterable<{ status: number }> {
    let status: number | undefined
    this.watchers.add(call)
    // Connect may never resume this generator once the client has gone.
    void this.forgetOnClose(call)
    while (!call.isClosed) {
      if (status !== this.statusOf(service)) {
        status = this.statusOf(service)
        yield { status }
      } else if (this.isClosed) throw new ConnectError('The server is shutting down.', Code.Unavailable)
      else await call.changed()
    }
  }

  notify(): void {
    for (const call of this.watchers) call.notify()
  }

  /** Ends the watches, which would otherwise use up the whole grace period. */
  close(): void {
    this.isClosed = true
    this.notify()
  }

  private async forgetOnClose(call: GrpcCall): Promise<void> {
    while (!call.isClosed) await call.changed()
    this.watchers.delete(call)
  }

  private statusOf(service: string): number {
    const { handshakes, endpoint } = this.host
    const isKnown = service === '' || service === Health.typeName || endpoint.registry.services.has(service)
    if (!isKnown && !handshakes.health.notServing.includes(service)) return ServingStatus.SERVICE_UNKNOWN
    return !this.isClosed && serves(handshakes.health, service) ? ServingStatus.SERVING : ServingStatus.NOT_SERVING
  }
}
