import { parentPort, workerData } from 'node:worker_threads'
import { createPool } from 'rdma-rpc'
import { contract, dial, serve, tableBytes } from './pair.fixture.js'

if (workerData.role === 'server') {
  const { address, pool } = await serve()
  const view = (await pool.alloc(4096)).view(Uint8Array)
  const stream = new ReadableStream({ type: 'bytes', start: (controller) => controller.enqueue(view) })
  const { value: moved } = await stream.getReader().read()
  parentPort.postMessage({ address, view: moved }, [moved.buffer])
} else {
  const connection = await dial(workerData.address)
  const client = connection.client(contract())
  const region = connection.region('table', 'rw')
  const pool = await createPool({ bytes: 2 * tableBytes })
  const [block, granted] = [await pool.alloc(tableBytes), await pool.alloc(64)]
  await client.echo(await connection.grant(granted, 'rw'))
  parentPort.once('message', async () => {
    await client.echo('after the other has gone')
    process.exit(42)
  })
  parentPort.postMessage('connected')
  for (let round = 0; round < 1e6; round++) {
    await Promise.all([connection.read(region, block), connection.write(region, block), client.echo(round)])
  }
}
