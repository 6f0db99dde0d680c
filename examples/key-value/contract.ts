import { method, service, value } from 'rdma-rpc'

/** There is no `get`: clients read the exposed table themselves. */
export const KeyValue = service('KeyValue', {
  put: method(value<{ key: string; text: string }>(), value(), {
    idempotent: true,
    errors: { tooLarge: value<{ maxBytes: number }>(), full: value() },
  }),
})

/** The name under which the server exposes its table. */
export const TABLE = 'table'
