// Sends one message through the verbs API, and prints what arrives.
import { allocate, connectEnds, quietPool } from '../verbs/connections.fixture.js'

const pool = await quietPool()
const { client, server } = await connectEnds()
const [source, sink] = await Promise.all([client, server].map((end) => allocate(pool, end, 5, { localWrite: true })))
source.bytes.set(Buffer.from('hello'))
server.queuePair.postReceive({ id: 1, region: sink.region })
client.queuePair.postSend({ id: 2, region: source.region })
await client.completions.next()
console.log((await server.completions.next()).status, Buffer.from(sink.bytes).toString())
