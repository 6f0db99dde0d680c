import { expect, test } from 'vitest'
import { BlockPool, HeapMemory, holdSpan } from '../index.js'
import { describePoolContract, failure } from './pool-contract.fixture.js'
import { testPoolModel } from './pool-model.fixture.js'

const createPool = (bytes, logger) => new BlockPool(new HeapMemory(bytes), logger)
describePoolContract('heap memory', createPool, holdSpan)
testPoolModel('heap memory', createPool, holdSpan, Number(process.env.RDMA_RPC_FUZZ_SCALE ?? 1))

test('a held extent fails clearly once user code has taken its buffer', async () => {
  const pool = new BlockPool(new HeapMemory(64), console)
  const block = await pool.alloc(64)
  const hold = holdSpan(block, 'The span')
  const { buffer } = block.view(Uint8Array)
  structuredClone(buffer, { transfer: [buffer] })
  expect(() => hold.extent.bytes()).toThrow(failure('FAILED_PRECONDITION', 'transferred'))
  hold.end()
  await pool.close()
})
