// Closes nothing. As a process it moves some bytes and ends; as a worker it keeps at it until it is terminated.
import { parentPort } from 'node:worker_threads'
import { allocate, connectEnds, quietPool } from './connections.fixture.js'

const pool = await quietPool(2 ** 20)
const { client, server } = await connectEnds()
const local = await allocate(pool, client, 65_536)
const { region } = await allocate(pool, server, 65_536, { localWrite: true, bindWindows: true })
const window = await server.queuePair.bindWindow({ region }, { remoteWrite: true })
server.queuePair.postReceive({ id: 1, region })

function write() {
  client.queuePair.postWrite({ id: 2, region: local.region }, window)
  return client.completions.next()
}

if (parentPort === null) {
  const abandoned = new AbortController()
  server.channel.next({ signal: abandoned.signal }).catch(() => {})
  console.log((await write()).status)
  abandoned.abort()
} else {
  void server.channel.next()
  void server.completions.next()
  parentPort.postMessage('busy')
  const deadline = Date.now() + 300_000
  while (Date.now() < deadline) {
    const [registered] = await Promise.all([client.domain.register(local.block), write()])
    registered.close()
  }
}
