import type { Workload } from './workload.js'

// As in python/perceptron.py.
const INPUTS = 256
const OUTPUTS = 64
/** Every whole number below this is exact as a float32. */
const EXACT = 2 ** 24

/** A model in another process. */
export interface Model {
  infer(values: Float32Array): Promise<Float32Array>
  /** The same model behind a handler that does not batch. */
  inferAlone?(values: Float32Array): Promise<Float32Array>
  /** Has the server run full batches for that long by itself, and resolves to their inputs a second. */
  ownRate(seconds: number): Promise<number>
}

export function inference(model: Model, isBatched: boolean): Workload<Float32Array> {
  const infer = isBatched ? model.infer : model.inferAlone
  if (infer === undefined) throw new Error('This contender always batches.')
  const values = Float32Array.from({ length: INPUTS }, (_, index) => Math.sin(index))
  return {
    start(sequence) {
      const own = values.slice()
      own[0] = sequence % EXACT
      return infer(own)
    },
    isRight: (outputs, sequence) => outputs.length === OUTPUTS && outputs[0] === sequence % EXACT,
  }
}
