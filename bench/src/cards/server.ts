// The second guest's program in the `cards` scenario. The lab ends it.
import { type Block, createPool, createServer, isSpan } from 'rdma-rpc'
import { cardsService, MOST_BYTES, PORTS, SERVER_HOST, shape } from './contract.js'

const pool = await createPool({ bytes: 4 * MOST_BYTES })
const span = await pool.alloc(MOST_BYTES)
const server = createServer({ pool, expose: { data: { span, access: 'rw' } }, keepalive: false }).add(cardsService, {
  take(payload) {
    if (isSpan(payload)) (payload as Block).release()
  },
  shape,
})
await server.listen(`rdma://${SERVER_HOST}:${PORTS.oneCard}`)
await server.listen(`rdma://0.0.0.0:${PORTS.everyCard}`)
