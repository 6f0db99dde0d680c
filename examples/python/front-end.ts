// An HTTP front end of model.py: curl localhost:8080 --data '[[1, 0, 0, 0], [0, 0, 0, 1]]'
import { once } from 'node:events'
import { createServer, type IncomingMessage } from 'node:http'
import type { AddressInfo } from 'node:net'
import { json } from 'node:stream/consumers'
import { connect, isError, RpcError, Tensor } from 'rdma-rpc'
import { Model } from './contract.js'

const MAX_BODY_BYTES = 2 ** 20

const [address = 'shm://model', port = '8080'] = process.argv.slice(2)
const connection = await connect(address)
const model = connection.client(Model)

function toTensor(rows: unknown): Tensor<'float32'> | undefined {
  if (!Array.isArray(rows) || !Array.isArray(rows[0])) return undefined
  const width = rows[0].length
  const isRow = (row: unknown) => Array.isArray(row) && row.length === width && row.every(Number.isFinite)
  return rows.every(isRow) ? new Tensor('float32', rows.flat(), [rows.length, width]) : undefined
}

function toRows({ dims: [height = 0, width = 0], data }: Tensor<'float32'>): number[][] {
  return Array.from({ length: height }, (_, row) => [...data.subarray(row * width, (row + 1) * width)])
}

async function answer(request: IncomingMessage): Promise<[status: number, body: unknown]> {
  const length = Number(request.headers['content-length'])
  if (!(length <= MAX_BODY_BYTES)) return [400, `Post a body of up to ${MAX_BODY_BYTES} bytes, with its length.`]
  const tensor = toTensor(await json(request).catch(() => undefined))
  if (tensor === undefined) return [400, 'Post JSON: rows of numbers, all of one length.']
  try {
    return [200, toRows(await model.embed(tensor, { timeoutMs: 10_000 }))]
  } catch (error) {
    if (isError(error, Model.methods.embed, 'wrongWidth')) return [400, `A row has ${error.data.expected} numbers.`]
    if (error instanceof RpcError) return [503, error.message]
    throw error
  }
}

const http = createServer(async (request, response) => {
  const [status, body] = await answer(request)
  response.writeHead(status, { 'content-type': 'application/json' }).end(`${JSON.stringify(body)}\n`)
})
await once(http.listen(Number(port), '127.0.0.1'), 'listening')
console.log(`Listening on http://127.0.0.1:${(http.address() as AddressInfo).port}, over ${connection.transport}`)

process.once('SIGINT', () => http.close(() => connection.close()))
