import { method, type Span, service, value } from 'rdma-rpc'

export const Tensors = service('Tensors', {
  /** Each answers with the CRC-32 of what it got. */
  checkArray: method(value<Float32Array>(), value<number>()),
  checkSpan: method(value<Span>(), value<number>()),
  scale: method(value<{ tensor: Span; factor: number }>(), value<Span>()),
})
