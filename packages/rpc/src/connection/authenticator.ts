import { invalid, type Logger, RpcError } from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'
import type { Peer } from '../api/peer.js'
import { forkContext } from '../support/callbacks.js'
import { isMeantForPeer } from '../support/nested-errors.js'

type Client = Pick<Peer, 'address' | 'transport' | 'certificate'>

/** Runs a server's `authenticate`, which admits a client only by returning a truthy value. */
export class Authenticator {
  private hasWarned = false

  constructor(
    private readonly authenticate: (credentials: Metadata, client: Client) => unknown,
    private readonly logger: Logger,
  ) {
    if (typeof authenticate !== 'function') throw invalid('authenticate must be a function.')
  }

  /** Resolves to the client's `auth`, or rejects with the error to send it. */
  async check(credentials: Metadata, { address, transport, certificate }: Client): Promise<unknown> {
    const { authenticate } = this
    let result: unknown
    try {
      result = await forkContext().runInAsyncScope(() => authenticate(credentials, { address, transport, certificate }))
      // An error is truthy, but nobody returns one in order to admit a client.
      if (result instanceof Error) throw result
    } catch (thrown) {
      // The error may quote the credentials, so only its kind is logged.
      const kind = thrown instanceof RpcError ? thrown.code : thrown instanceof Error ? thrown.name : typeof thrown
      this.logger.info({ peer: address, thrown: kind }, 'A client failed to authenticate.')
      throw isMeantForPeer(thrown) ? thrown : notAccepted()
    }
    if (result) return result
    this.logRefusal(address, result)
    throw notAccepted()
  }

  /** A missing `return` locks everyone out, so it earns a warning. Only one, or strangers could fill the log. */
  private logRefusal(peer: string, result: unknown): void {
    const warns = result === undefined && !this.hasWarned
    this.hasWarned ||= warns
    this.logger[warns ? 'warn' : 'info'](
      { peer },
      `A client was refused because authenticate returned ${result === '' ? 'an empty string' : result}. ` +
        'To admit a client, return true or its identity.',
    )
  }
}

function notAccepted(): RpcError {
  return new RpcError('UNAUTHENTICATED', 'The credentials were not accepted.')
}
