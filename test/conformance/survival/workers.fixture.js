import { ok, strictEqual } from 'node:assert'
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { Worker } from 'node:worker_threads'
import { createPool } from 'rdma-rpc'
import { scaled } from '../../support/link.js'
import { range, retainedBytes } from '../../support/observe.js'
import { contract, dial, expectServing, serve, settle, tableBytes } from './pair.fixture.js'

/** Resolves once the worker is at work, with what it then says. */
async function start(role, address) {
  const worker = new Worker(new URL('./worker.fixture.js', import.meta.url), { workerData: { role, address } })
  const exited = once(worker, 'exit')
  const [message] = await once(worker, 'message')
  return { worker, exited, message }
}

async function untilAlone(server) {
  for (let waits = 0; server.stats().connections > 0; waits++) {
    ok(waits < 6000, 'the connection of an ended worker stays open')
    await sleep(10)
  }
}

export const scenarios = {
  async 'two workers with connections, one terminated in mid-transfer and one exiting'() {
    const { server, address, stop } = await serve()
    for (const round of range(scaled(4))) {
      const [one, other] = await Promise.all([start('client', address), start('client', address)])
      await sleep(round * 3)
      await one.worker.terminate()
      other.worker.postMessage('work on, then exit')
      strictEqual((await other.exited)[0], 42)
      await untilAlone(server)
    }
    await expectServing(address)
    await stop()
  },

  async 'a serving worker terminated in mid-transfer, whose view outlives it'() {
    const pool = await createPool({ bytes: tableBytes })
    const block = await pool.alloc(tableBytes)
    for (const round of range(scaled(3))) {
      const { worker, message } = await start('server')
      const connection = await dial(message.address)
      const region = connection.region('table', 'rw')
      const keepBusy = async (operate) => {
        for (let done = 0; done < 1e6; done++) await operate()
        throw new Error('The worker was never missed.')
      }
      const traffic = settle([
        keepBusy(() => connection.read(region, block)),
        keepBusy(() => connection.write(region, block)),
        connection.client(contract()).hang(),
      ])
      await sleep(round * 3)
      await worker.terminate()
      await traffic
      await connection.close()
      await retainedBytes()
      strictEqual(message.view.fill(1).at(-1), 1)
    }
    await pool.close()
  },
}
