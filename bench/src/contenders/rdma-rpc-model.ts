import { connect, method, service, value } from 'rdma-rpc'
import type { Contender } from './contender.js'

const infer = method(value<Float32Array>(), value<Float32Array>())
const Model = service('model', { infer, inferAlone: infer, ownRate: method(value<number>(), value<number>()) })

/** The client of python/model_server.py. */
export const modelClient: Pick<Contender, 'connect'> = {
  async connect(address) {
    const connection = await connect(address)
    return {
      echo: () => Promise.reject(new Error('The model server echoes nothing.')),
      model: connection.client(Model),
      close: () => connection.close(),
    }
  },
}
