import type { LinkOptions, PoolIntake } from '@rdma-rpc/core'
import type { EndpointOptions } from '../api/endpoints.js'

type Limits = Required<
  Pick<
    EndpointOptions,
    | 'maxMessageBytes'
    | 'maxMetadataBytes'
    | 'maxDepth'
    | 'maxQueuedBytes'
    | 'maxBufferedBytes'
    | 'streamWindowBytes'
    | 'revokeTimeoutMs'
    | 'maxCallsPerConnection'
  >
>

/** The options that a connection uses, checked and with their defaults. */
export interface ConnectionSettings extends Readonly<Limits>, LinkOptions {
  /** Of the option `pool`. */
  readonly intake: PoolIntake | undefined
  readonly expose: NonNullable<EndpointOptions['expose']>
}
