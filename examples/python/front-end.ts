// HTTP in front of the workers.
import { once } from 'node:events'
import { createServer, type Server, type ServerResponse } from 'node:http'
import { type Client, httpStatus, isError, RpcError, Tensor } from 'rdma-rpc'
import { CONTEXT, Model } from './contract.js'

type Route = (
  model: Client<typeof Model>,
  query: URLSearchParams,
  response: ServerResponse,
  signal: AbortSignal,
) => Promise<void>

const predict: Route = async (model, query, response, signal) => {
  const { logits } = await model.predict({ context: contextOf(query) }, { signal, timeoutMs: 10_000 })
  const best = Math.max(...logits.data)
  const probability = 1 / logits.data.reduce((sum, logit) => sum + Math.exp(logit - best), 0)
  response.end(line({ next: String.fromCharCode(logits.data.indexOf(best)), probability }))
}

const generate: Route = async (model, query, response, signal) => {
  const request = { context: contextOf(query), maxTokens: Number(query.get('maxTokens') ?? 100) }
  for await (const { token } of model.generate(request, { signal })) {
    if (!response.write(line({ token: String.fromCharCode(token) }))) await once(response, 'drain', { signal })
  }
  response.end()
}

const routes = new Map([
  ['/predict', predict],
  ['/generate', generate],
])

export function createFrontEnd(model: Client<typeof Model>): Server {
  return createServer(async ({ url = '' }, response) => {
    // A reader that leaves cancels its call, and so stops the worker's handler.
    const left = new AbortController()
    response.on('close', () => left.abort()).setHeader('content-type', 'application/x-ndjson')
    try {
      const [path = ''] = url.split('?')
      const route = routes.get(path)
      if (route === undefined) throw new RpcError('NOT_FOUND', 'Try /predict?text=… or /generate?text=….')
      await route(model, new URLSearchParams(url.slice(path.length)), response, left.signal)
    } catch (error) {
      if (!left.signal.aborted) answerFailure(error, response)
    }
  })
}

/** A stream that has begun can no longer change its status, so its last line holds the error. */
function answerFailure(error: unknown, response: ServerResponse): void {
  if (!(error instanceof RpcError)) console.error(error)
  const { code, message } = error instanceof RpcError ? error : new RpcError('INTERNAL', 'The front end failed.')
  if (!response.headersSent) response.statusCode = httpStatus(code)
  // Both methods share this declaration.
  const isUnknown = isError(error, Model.methods.predict, 'unknownToken')
  response.end(
    line({ error: code, message: isUnknown ? `The model has never seen the byte ${error.data.token}.` : message }),
  )
}

function contextOf(query: URLSearchParams): Tensor<'uint8'> {
  const text = (query.get('text') ?? '').toLowerCase().padStart(CONTEXT)
  return new Tensor('uint8', Buffer.from(text).subarray(-CONTEXT))
}

function line(json: object): string {
  return `${JSON.stringify(json)}\n`
}
