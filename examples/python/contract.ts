import { method, service, tensor, value } from 'rdma-rpc'

const Rows = tensor({ type: 'float32', dims: [null, null] })

/** model.py serves it. */
export const Model = service('Model', {
  embed: method(Rows, Rows, { errors: { wrongWidth: value<{ expected: number }>() } }),
})
