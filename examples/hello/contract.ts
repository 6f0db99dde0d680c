import { method, service, struct, value } from 'rdma-rpc'

export const Hello = service('Hello', {
  greet: method(value<{ name: string }>(), value<string>()),
  add: method(struct({ a: 'f64', b: 'f64' }), struct({ sum: 'f64' })),
})
