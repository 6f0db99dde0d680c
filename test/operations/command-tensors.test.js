import { method, service, stream, struct, Tensor, tensor, value } from 'rdma-rpc'
import { beforeEach, expect, test } from 'vitest'
import { localServer } from '../support/index.js'
import { rdmaRpc } from './command.fixture.js'

const model = service('model', {
  run: method(struct({ image: tensor({ type: 'float32', dims: [null, 2] }) }), value()),
  echo: method(stream(tensor()), stream(tensor())),
  any: method(value(), value()),
})

let server
let received
beforeEach(async () => {
  const keep = (input) => {
    received = input
  }
  server = (await localServer()).add(model, { run: keep, any: keep, echo: (tensors) => tensors })
})

function call(name, inputs, ...flags) {
  const texts = inputs.map((input) => JSON.stringify(input))
  return rdmaRpc(['call', server.address, `model/${name}`, ...texts, '--json', ...flags])
}

test('list shows the type and the dims', async () => {
  const { stdout } = await rdmaRpc(['list', server.address])
  expect(stdout).toContain('model/run({ image: tensor(float32, [null, 2]) }) -> value\n')
  expect(stdout).toContain('model/echo(stream tensor()) -> stream tensor()\n')
})

test('nested arrays will do where the contract has the type', async () => {
  expect((await call('run', [{ image: [[1, 'NaN']] }])).code).toBe(0)
  expect(received).toEqual({ image: new Tensor('float32', [1, Number.NaN], [1, 2]) })
})

test('what is printed can be sent again', async () => {
  const tensors = [
    { type: 'uint8', dims: [2, 1], data: [0, 255] },
    { type: 'int64', dims: [], data: ['-9007199254740993'] },
    { type: 'bool', dims: [2], data: [true, false] },
    { type: 'float64', dims: [0, 3], data: [] },
    { type: 'float16', dims: [5], data: [65504, -(2 ** -24), 0, '-Infinity', 'NaN'] },
    { type: 'bfloat16', dims: [2], data: [1.5, 2 ** 127] },
    { type: 'float8_e4m3fn', dims: [2], data: [448, 'NaN'] },
    { type: 'float8_e5m2', dims: [2], data: [-57344, 'Infinity'] },
  ]
  expect((await call('echo', tensors)).json).toEqual(tensors)
})

test('small floats are rounded to the nearest, with ties to even', async () => {
  const { json } = await call('echo', [{ type: 'float16', data: [2049, 2051, 2049.5, 65519, 2 ** -25] }])
  expect(json[0].data).toEqual([2048, 2052, 2050, 65504, 0])
})

test('--tensor marks the tensors in a value', async () => {
  const input = { masks: [{ type: 'int8', data: [[1], [2]] }], other: [1] }
  expect((await call('any', [input], '--tensor', 'masks')).code).toBe(0)
  expect(received).toEqual({ masks: [new Tensor('int8', [1, 2], [2, 1])], other: [1] })
})

test.each([
  ['run', { image: [[1, 2], [3]] }, 'image must be a tensor whose arrays on one level all have the same length'],
  ['run', { image: [1, 2] }, 'must be a float32 tensor with the dims [null, 2], not'],
  ['run', { image: [[1, 1e39]] }, 'image: element 1 must be a value that fits float32'],
  ['run', { image: { shape: [1, 2], data: [1, 2] } }, 'unknown key \\"shape\\"'],
  ['echo', [1, 2], 'a tensor with its type'],
  ['echo', { type: 'f32', data: [] }, 'must be one of bool'],
  ['echo', { type: 'uint8', data: [1.5] }, 'fits uint8'],
  ['echo', { type: 'float16', data: [65520] }, 'fits float16'],
  ['echo', { type: 'float8_e4m3fn', data: ['Infinity'] }, 'fits float8_e4m3fn'],
  ['echo', { type: 'int8', dims: [3], data: [1] }, 'must have 3 elements'],
  ['echo', { type: 'int8', dims: [1, 2], data: [[1], [2]] }, 'It is nested as [2, 1]'],
])('%s refuses %j', async (name, input, words) => {
  expect(await call(name, [input])).toMatchObject({ code: 67, stderr: expect.stringContaining(words) })
})
