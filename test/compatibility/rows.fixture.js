// It runs on both releases.
import { isDeepStrictEqual } from 'node:util'
import { connect, method, service, stream, struct, value } from 'rdma-rpc'
import { endpointOptions } from '../support/link.js'

export const rows = service('rows', {
  echo: method(value(), value(), { idempotent: true }),
  watch: method(value(), stream(value())),
  point: method(struct({ x: 'u8' }), value()),
})

export const page = Array.from({ length: 100 }, (_, id) => ({
  id,
  at: new Date(id),
  note: id % 2 === 0 ? undefined : 'é',
  address: { city: 'Rome', digest: Uint8Array.of(id) },
  samples: new Float32Array(id === 50 ? 20_000 : 1).fill(id),
}))

export default function serve(createServer) {
  let calls = 0
  createServer().add(rows, {
    echo(input) {
      calls++
      return input
    },
    watch: () => [],
    point: ({ x }) => x,
  })
  return {
    calls: () => calls,
    /** Resolves to whether the first item of the stream is the page. */
    async watch(address) {
      const connection = await connect(address, endpointOptions({}, []))
      let isEqual = false
      for await (const item of connection.client(rows).watch()) isEqual = isDeepStrictEqual(item, page)
      await connection.close()
      return isEqual
    },
  }
}
