// Sends the memory of a block to the parent thread, then ends in the way that workerData names.
import { parentPort, workerData } from 'node:worker_threads'
import { BlockPool } from '@rdma-rpc/core'
import { createPoolSlab } from '@rdma-rpc/native'

const pool = new BlockPool(createPoolSlab(2 ** 21), console)
const [block, bystander] = [await pool.alloc(2 ** 20), await pool.alloc(64)]
bystander.view(Uint8Array).fill(1)
const view = block.view(Uint8Array).fill(1)
const stream = new ReadableStream({ type: 'bytes', start: (controller) => controller.enqueue(view) })
const { value: moved } = await stream.getReader().read()
parentPort.postMessage(moved, [moved.buffer])

if (workerData === 'closes') await pool.close()
if (workerData === 'exits') process.exit()
if (workerData === 'spins') for (const end = Date.now() + 60_000; Date.now() < end; ) pool.tryAlloc(64).release()
