import { method, service, value } from 'rdma-rpc'

/** A typed array has one dimension, so a tensor's shape travels beside its elements. */
export interface Tensor {
  shape: number[]
  data: Float32Array
}

/** model.py serves it. */
export const Model = service('Model', {
  embed: method(value<Tensor>(), value<Tensor>(), { errors: { wrongWidth: value<{ expected: number }>() } }),
})
