import { method, service, value } from 'rdma-rpc'

export const hoard = service('hoard', { hold: method(value(), value()), count: method(value(), value()) })

/** Its handlers keep their inputs, and never finish. */
export default function serve(createServer) {
  const held = []
  createServer().add(hoard, {
    hold: (input) => new Promise((resolve) => held.push([input, resolve])),
    count: () => held.length,
  })
}
