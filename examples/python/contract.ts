import { method, service, stream, struct, tensor } from 'rdma-rpc'

/** The model reads this many tokens to guess the next. A token is one byte of text. */
export const CONTEXT = 8

const context = tensor({ type: 'uint8', dims: [CONTEXT] })
const errors = { unknownToken: struct({ token: 'u8' }) }

/** After a change, run `npx rdma-rpc generate python examples/dist/python/contract.js > examples/python/model_rpc.py`. */
export const Model = service('Model', {
  /** Being idempotent, a call that a crash interrupts is retried on another worker. */
  predict: method(struct({ context }), struct({ logits: tensor({ type: 'float32', dims: [256] }) }), {
    idempotent: true,
    errors,
  }),
  generate: method(struct({ context, maxTokens: 'u16' }), stream(struct({ token: 'u8' })), { errors }),
})
