// A real ONNX model in onnxruntime-node, with no glue between its tensors and ours.
import { randomUUID } from 'node:crypto'
import { mkdtempSync, rmSync } from 'node:fs'
import { createRequire } from 'node:module'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { method, service, struct, Tensor, tensor } from 'rdma-rpc'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { runQuietly } from '../../../tools/setup/programs.js'
import { fetchFromNpm } from '../../../tools/setup/registries.js'
import { prepareTorch } from '../../../tools/setup/runtimes.js'
import { dial, localServer } from '../../support/index.js'

const Model = service('Model', {
  run: method(struct({ image: tensor({ type: 'float32', dims: [null, 3, 64, 64] }) }), struct({ logits: tensor() })),
})
const ort = createRequire(import.meta.url)(fetchFromNpm('onnxruntime-node', '1.31.1'))
const torchPython = prepareTorch()
const folder = mkdtempSync(join(tmpdir(), 'rdma-rpc-onnx-'))
let session
let fromTorch

beforeAll(async () => {
  const file = join(folder, 'model.onnx')
  fromTorch = JSON.parse(runQuietly([torchPython, fileURLToPath(new URL('onnx_export.py', import.meta.url)), file]))
  session = await ort.InferenceSession.create(file)
}, 120_000)

afterAll(async () => {
  await session?.release()
  rmSync(folder, { recursive: true })
})

test.each([
  ['shm', `shm://onnx-${randomUUID()}`],
  ['tcp', 'tcp://127.0.0.1:0'],
])('on %s, the model takes a received tensor and gives what torch gives', async (_, address) => {
  const server = (await localServer({}, address)).add(Model, { run: (feeds) => session.run(feeds) })
  const model = (await dial(server.address)).client(Model)
  // One image travels in the head of its message, and four travel as an attachment.
  for (const [count, TensorClass] of [
    [1, ort.Tensor],
    [4, Tensor],
  ]) {
    const pixels = Float32Array.from(fromTorch.pixels.slice(0, count * 3 * 64 * 64))
    const { logits } = await model.run({ image: new TensorClass('float32', pixels, [count, 3, 64, 64]) })
    expect([logits.type, logits.dims]).toEqual(['float32', [count, 10]])
    expect([...logits.data]).toEqual(fromTorch.logits.slice(0, count * 10).map((logit) => expect.closeTo(logit, 4)))
  }
})
