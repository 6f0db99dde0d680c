// The package's own tests of memory and of the RDMA link, with Python at both ends.
import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { expect, test } from 'vitest'
import { PACKAGE, pythonEnvironment, pythonProgram } from '../../tools/setup/python.js'

const files = ['rdma', 'one_sided', 'pools', 'waiting_for_room'].map((name) => `tests/test_${name}.py`)

test("the package's tests pass on a device", { timeout: 900_000 }, async () => {
  const address = `rdma://${process.env.RDMA_RPC_TEST_HOST}:0`
  const options = { cwd: PACKAGE, env: { ...process.env, ...pythonEnvironment(), RDMA_RPC_TEST_ADDRESS: address } }
  const running = promisify(execFile)(pythonProgram(), ['-m', 'pytest', '--quiet', ...files], options)
  const { stdout, code } = await running.catch((failure) => failure)
  expect(code, stdout).toBeUndefined()
})
