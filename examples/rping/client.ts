// Pings `rping -s` or server.js, and checks every echo: node client.js -a 192.0.2.1 [-p port] [-C count] [-S size] [-v]
import { createPool } from 'rdma-rpc'
import { createEventChannel, type EventChannel } from 'rdma-rpc/verbs'
import { cString, Endpoint } from './endpoint.js'
import { parseOptions } from './options.js'

async function main(): Promise<void> {
  const { address, count, size, verbose } = parseOptions()
  const channel = createEventChannel()
  const pool = await createPool({ bytes: 256 * 1024 })
  try {
    const id = channel.createId()
    id.resolveAddress(address)
    await expectEvent(channel, 'ADDR_RESOLVED')
    id.resolveRoute()
    await expectEvent(channel, 'ROUTE_RESOLVED')

    const endpoint = new Endpoint(id, pool)
    await endpoint.prepare()
    const source = await endpoint.allocate(size, { remoteRead: true })
    const sink = await endpoint.allocate(size, { localWrite: true, remoteWrite: true })
    id.connect()
    await expectEvent(channel, 'ESTABLISHED')
    // If the server leaves, closing flushes the receive that would otherwise wait for ever.
    const leave = () => id.close()
    channel.next().then(leave, leave)

    for (let ping = 0; ping < count; ping++) {
      source.bytes.fill(`rdma-ping-${ping}: from JavaScript. `)
      source.bytes[size - 1] = 0
      for (const { region } of [source, sink]) {
        await endpoint.send(region)
        await endpoint.receive()
      }
      if (!sink.bytes.equals(source.bytes)) throw new Error(`Ping ${ping} came back changed.`)
      if (verbose) console.log('ping data:', cString(sink.bytes))
    }
    console.log(`${count} pings of ${size} bytes came back intact`)
    id.disconnect()
  } finally {
    channel.close()
    await pool.close()
  }
}

async function expectEvent(channel: EventChannel, expected: string): Promise<void> {
  const { type, status } = await channel.next()
  if (type !== expected) throw new Error(`Expected ${expected}, but got ${type} with status ${status}.`)
}

await main().catch((error: Error) => {
  console.error(error.message)
  process.exitCode = 1
})
