import { method, type ReadableRegion, service, stream, struct, value } from 'rdma-rpc'

export interface Offer {
  name: string
  shape: number[]
  /** The tensor's floats stay in the sender's memory, and only this reference travels in the call. */
  region: ReadableRegion
}

export const Tensors = service('Tensors', {
  /** The receiver pulls the tensor, and reports how much it has and the CRC-32 of that much. */
  send: method(value<Offer>(), stream(struct({ receivedBytes: 'f64', checksum: 'u32' }))),
})
