import { crc32 } from 'node:zlib'
import {
  type Block,
  bytes,
  type Client,
  channel,
  connect,
  createPool,
  createServer,
  type Handlers,
  method,
  type Peer,
  type RemoteRegion,
  service,
  stream,
  struct,
  type Transport,
  value,
} from 'rdma-rpc'
import { digest, type Entry, entry, fillPattern, MESSAGE_BYTES, numberMessage } from '../load/payloads.js'
import { CONNECT_TIMEOUT_MS, type Contender, type MemoryPair } from './contender.js'
import { freeAddress } from './host-port.js'
import { POOL_BYTES, tensorHandlers, tensorService, tensorSource } from './rdma-rpc-tensors.js'

type CodecName = 'value' | 'struct'
type Bench = ReturnType<typeof defineBench>

/** The largest upload is the default limit plus its header. */
const options = { maxMessageBytes: 65 * 2 ** 20 }

function defineBench(codec: CodecName) {
  const payload = codec === 'struct' ? struct({ id: 'u32', key: 'string', score: 'f64' }) : value<Entry>()
  return service('bench', {
    echo: method(payload, payload),
    echoBytes: method(bytes(), bytes()),
    upload: method(value<Float32Array>(), value<number>()),
    entries: method(value<number>(), stream(payload)),
    feed: channel(value<number>(), bytes()),
    // The server keeps one block of each size, and these methods name it by that size.
    lend: method(value<number>(), value<RemoteRegion<'rw'>>()),
    fill: method(value<{ size: number; seed: number }>(), value()),
    checksum: method(value<number>(), value<number>()),
    writeTo: method(value<RemoteRegion<'w'>>(), value()),
  })
}

export function rdmaRpc(
  transport: Transport,
  codec: CodecName,
  rdma: { windows?: boolean } = {},
  hasPool = false,
): Contender {
  const bench = defineBench(codec)
  return {
    async serve(host) {
      const pool = hasPool ? { pool: await createPool({ bytes: POOL_BYTES }) } : {}
      const server = createServer({ ...options, rdma, ...pool })
        .add(bench, createHandlers())
        .add(tensorService, tensorHandlers)
      return { address: await server.listen(freeAddress(transport, host)), sends: () => server.stats().sends }
    },

    async connect(address) {
      const connection = await connect(address, { ...options, rdma, timeoutMs: CONNECT_TIMEOUT_MS })
      const client = connection.client(bench)
      return {
        echo: client.echo,
        echoBytes: client.echoBytes,
        upload: client.upload,
        async stream(count, onEntry) {
          for await (const batch of client.entries(count).batches()) for (const item of batch) onEntry(item)
        },
        async feed(count, onMessage) {
          const feed = await client.feed()
          await feed.send(count)
          await feed.end()
          for await (const batch of feed.batches()) for (const message of batch) onMessage(message)
        },
        memory: (size) => pairMemory(connection, client, size),
        tensors: tensorSource(connection),
        sends: () => connection.stats().sends,
        close: () => connection.close(),
      }
    },
  }
}

function createHandlers(): Handlers<Bench, undefined> {
  const blocks = new Map<number, Block>()
  function blockOf(size: number): Block {
    const block = blocks.get(size)
    if (!block) throw new Error(`No block of ${size} bytes has been lent.`)
    return block
  }

  return {
    echo: (received) => received,
    echoBytes: (received) => received,
    upload: (values) => digest(values),
    *entries(count) {
      for (let index = 0; index < count; index++) yield entry(index)
    },
    async feed(feed) {
      const message = new Uint8Array(MESSAGE_BYTES)
      for await (const count of feed) {
        for (let index = 0; index < count; index++) {
          if (!feed.trySend(numberMessage(message, index))) await feed.send(message)
        }
      }
    },
    async lend(size, call) {
      blocks.set(size, await allocate(size))
      return call.peer.grant(blockOf(size), 'rw')
    },
    fill: ({ size, seed }) => fillPattern(blockOf(size).view(Uint8Array), seed),
    checksum: (size) => crc32(blockOf(size).view(Uint8Array)),
    writeTo: (region, call) => call.peer.write(region, blockOf(region.byteLength)),
  }
}

async function pairMemory(peer: Peer, client: Client<Bench>, size: number): Promise<MemoryPair> {
  const [block, region] = await Promise.all([allocate(size), client.lend(size)])
  return {
    local: block.view(Uint8Array),
    read: () => peer.read(region, block),
    write: () => peer.write(region, block),
    async grantWriteRevoke() {
      const grant = await peer.grant(block, 'w')
      await client.writeTo(grant)
      await grant.revoke()
    },
    listOf(offsets, length) {
      const regions = offsets.map((offset) => region.subspan(offset, length))
      return () => peer.read(regions, block)
    },
    fillRemote: (seed) => client.fill({ size, seed }),
    remoteChecksum: () => client.checksum(size),
  }
}

/** The pool lasts as long as the process. */
async function allocate(size: number): Promise<Block> {
  return (await createPool({ bytes: size })).alloc(size)
}
