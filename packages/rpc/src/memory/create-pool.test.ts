import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { expect, test } from 'vitest'
import { failure } from '../../../core/src/memory/pool-contract.fixture.js'
import { createPool } from './create-pool.js'

/** Runs a program that has the built `createPool`. It must exit by itself. */
function run(program, env = {}) {
  const built = new URL('../../dist/memory/create-pool.js', import.meta.url)
  const source = `import { createPool } from ${JSON.stringify(built)}\n${program}`
  return promisify(execFile)(process.execPath, ['--expose-gc', '--input-type=module', '-e', source], {
    env: { ...process.env, ...env },
  })
}

test.each([
  [undefined, 'INVALID_ARGUMENT', 'takes options'],
  [{}, 'INVALID_ARGUMENT', 'bytes must be a whole number'],
  [{ bytes: 0 }, 'INVALID_ARGUMENT', 'at least 1'],
  [{ bytes: 64, hugePages: 'yes' }, 'INVALID_ARGUMENT', 'hugePages'],
  [{ bytes: 64, numaNode: -1 }, 'INVALID_ARGUMENT', 'numaNode'],
  [{ bytes: 64, logger: {} }, 'INVALID_ARGUMENT', 'warn method'],
  [{ bytes: 64, hugepages: true }, 'INVALID_ARGUMENT', '"hugepages" is no option of createPool()'],
  [{ bytes: 2 ** 50 }, 'RESOURCE_EXHAUSTED', 'smaller pool'],
])('refuses %j', async (options, code, text) => {
  await expect(createPool(options)).rejects.toEqual(failure(code, text))
})

test('names a NUMA node that it cannot use', async () => {
  await expect(createPool({ bytes: 64, numaNode: 1023 })).rejects.toThrow('NUMA node 1023')
})

test('works from the heap without the addon, where only NUMA placement is refused', async () => {
  const program = `
    const pool = await createPool({ bytes: 64, hugePages: true })
    await pool.register()
    console.log((await pool.alloc(64)).view(Uint8Array).length)
    await createPool({ bytes: 64, numaNode: 0 }).catch((error) => console.log(error.code))`
  expect((await run(program, { RDMA_RPC_ADDON: '/nonexistent' })).stdout).toBe('64\nUNAVAILABLE\n')
})

test('warns of a forgotten block on standard error, and does not keep the process alive', async () => {
  const { stderr } = await run(`
    const pool = await createPool({ bytes: 1024 })
    pool.tryAlloc(1024)
    for (let tries = 0; pool.stats().usedBytes > 0 && tries < 1000; tries++) await new Promise((go) => setTimeout(go, 1, gc()))`)
  expect(JSON.parse(stderr)).toMatchObject({ level: 40, bytes: 1024, msg: expect.stringContaining('release()') })
})

test.each(['() =>', 'async () =>'])('survives a logger that fails in the finalizer: %s', async (head) => {
  const { stderr } = await run(`
    const pool = await createPool({ bytes: 1024, logger: { warn: ${head} { throw new Error('disk full') } } })
    pool.tryAlloc(1024)
    for (let tries = 0; pool.stats().usedBytes > 0 && tries < 1000; tries++) await new Promise((go) => setTimeout(go, 1, gc()))`)
  expect(JSON.parse(stderr)).toMatchObject({ msg: 'The logger threw.', err: { message: 'disk full' } })
})
