// Real torch and ml_dtypes, from conda-forge.
import { spawn } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import { connect, method, service, Tensor, tensor, value } from 'rdma-rpc'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { pythonEnvironment } from '../../../tools/setup/python.js'
import { prepareTorch } from '../../../tools/setup/runtimes.js'

const MODEL = fileURLToPath(new URL('torch_model.py', import.meta.url))
const any = method(value(), value())
const Torch = service('Torch', { run: method(tensor(), tensor()), convert: any, describe: any, negated: any })
const torchPython = prepareTorch()
let python
let connection
let torch

beforeAll(async () => {
  const env = { ...process.env, ...pythonEnvironment() }
  python = spawn(torchPython, [MODEL, `shm://torch-${randomUUID()}`], { env, stdio: ['pipe', 'pipe', 'inherit'] })
  const [address] = await Promise.race([once(createInterface(python.stdout), 'line'), once(python, 'exit')])
  connection = await connect(address)
  torch = connection.client(Torch)
}, 120_000)

afterAll(async () => {
  await connection?.close()
  python.stdin.end()
})

const summarise = (received) => [received.type, received.dims, [...received.toFloat32()]]

test('a model returns bfloat16, although its result needs a gradient', async () => {
  const logits = await torch.run(new Tensor('float32', [1, 1, 1, 0, 2, -4], [2, 3]))
  expect(summarise(logits)).toEqual(['bfloat16', [2, 2], [6, -0.5, -8, 4]])
  await expect(torch.run(new Tensor('float32', [1, 2], [1, 2]))).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' })
})

const TYPES = ['bfloat16', 'float16', 'float8_e4m3fn', 'float8_e5m2', 'float64', 'int8', 'uint8', 'int64', 'bool']

test.each(TYPES)('a transposed tensor of %s reaches Node.js, and goes back as a numpy array', async (type) => {
  const values = [0, 3, 1, 4, 2, 6].map((number) => (type === 'bool' ? Math.min(number, 1) : number))
  const received = await torch.convert(type)
  expect(summarise(received)).toEqual([type, [3, 2], values])
  const seen = await torch.describe(received)
  expect([seen.dtype, seen.values.flat(), seen.same]).toEqual([type, values, received])
})

test('a tensor whose negation is pending arrives negated, and as a Tensor at one dimension', async () => {
  expect(summarise(await torch.negated())).toEqual(['float32', [1], [-1]])
})
