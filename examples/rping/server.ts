// Serves `rping -c` and client.js until Ctrl-C: node server.js -a 192.0.2.1 [-p port] [-v]
import { createPool, type Pool } from 'rdma-rpc'
import { type CmId, createEventChannel } from 'rdma-rpc/verbs'
import { cString, Endpoint, MAX_PING_BYTES, RequestFailed } from './endpoint.js'
import { parseOptions } from './options.js'

async function main(): Promise<void> {
  const { address, verbose } = parseOptions()
  const channel = createEventChannel()
  const listener = channel.createId()
  listener.bind(address)
  listener.listen()
  const pool = await createPool({ bytes: 4 * 2 ** 20 })
  process.once('SIGINT', () => channel.close())
  console.log(`Listening on port ${listener.route.source?.port} of ${address.host}`)

  for await (const { type, id } of channel) {
    if (type === 'CONNECT_REQUEST') void serve(id, pool, verbose)
    // Any other event ends the connection. Closing flushes its requests, which ends its `serve`.
    else if (type !== 'ESTABLISHED') (id === listener ? channel : id).close()
  }
  await pool.close()
}

async function serve(id: CmId, pool: Pool, verbose: boolean): Promise<void> {
  let endpoint: Endpoint | undefined
  let pings = 0
  try {
    endpoint = new Endpoint(id, pool)
    await endpoint.prepare()
    // On iWARP a read's answer arrives as a remote write.
    const isIwarp = id.verbs?.ports()[0]?.protocol === 'iwarp'
    const { bytes, region } = await endpoint.allocate(MAX_PING_BYTES, { localWrite: true, remoteWrite: isIwarp })
    id.accept()
    for (;;) {
      const source = await endpoint.receive()
      endpoint.queuePair.postRead({ id: pings, region, length: source.length }, source)
      await endpoint.sent()
      const text = cString(bytes.subarray(0, source.length))
      if (verbose) console.log('server ping data:', text)
      await endpoint.send()

      const sink = await endpoint.receive()
      endpoint.queuePair.postWrite({ id: pings, region, length: Math.min(text.length + 1, source.length) }, sink)
      await endpoint.sent()
      pings++
      await endpoint.send()
    }
  } catch (error) {
    const hasLeft = error instanceof RequestFailed ? error.completion.status === 'WR_FLUSH_ERR' : isClosed(error)
    console.log(hasLeft ? `A client left after ${pings} pings` : `A client failed: ${(error as Error).message}`)
  } finally {
    endpoint?.close()
    id.close()
  }
}

function isClosed(error: unknown): boolean {
  return (error as NodeJS.ErrnoException).code === 'EBADF'
}

await main().catch((error: Error) => {
  console.error(error.message)
  process.exitCode = 1
})
