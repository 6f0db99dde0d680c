import type { LinkOptions } from '@rdma-rpc/core'
import type { EndpointOptions } from '../api/endpoints.js'

export type Limits = Required<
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
  readonly expose: NonNullable<EndpointOptions['expose']>
}
