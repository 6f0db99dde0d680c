// Each receiver validates with a Standard Schema.
import { z } from 'zod'
import { msgpack } from './msgpack.js'
import { plainSocket } from './plain-socket.js'
import { withFeatures } from './production.js'

const Entry = z.object({ id: z.number().int(), key: z.string().max(64), score: z.number() })

export const ours = () => withFeatures('shm', { payload: Entry })
export const byHand = () =>
  plainSocket('unix', {
    codec: { pack: (sent) => msgpack.pack(sent), unpack: (bytes) => Entry.parse(msgpack.unpack(bytes)) },
  })
