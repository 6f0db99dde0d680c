import { protocolError, RpcError, setTimeout } from '@rdma-rpc/core'
import type { Shape } from '../../contract/method-spec.js'
import { describeService, type ServiceDescription } from '../../endpoints/reflection.js'
import { type Arguments, type Command, exitCodes, UsageError } from '../command.js'
import { connectionFlags, timeoutMsOf, withConnection } from '../connection.js'
import type { Output } from '../output.js'
import { fetchServices, metadataFlag, metadataOf } from '../services.js'
import { servicesOfModule } from './contract-module.js'
import { pythonModule } from './python/module.js'

const shapesInPython: readonly Shape[] = ['unary', 'server-stream', 'client-stream', 'two-way-stream', 'oneway']

export const generate: Command = {
  name: 'generate',
  operands: { usage: 'python MODULE|ADDRESS', min: 2, max: 2 },
  summary: 'Print a typed Python module for a contract',
  details: 'It takes the services that a JavaScript or TypeScript module exports, or those of a running server.',
  flags: {
    service: { value: 'NAME', help: 'Only this service; may be repeated' },
    ...metadataFlag,
    ...connectionFlags,
  },

  async run(given, output) {
    const [language = '', source = ''] = given.operands
    if (language.toLowerCase() !== 'python') {
      throw new UsageError(`generate writes python, not ${JSON.stringify(language)}.`)
    }
    try {
      const found = source.includes('://')
        ? await servicesOfServer(source, given, output)
        : (await servicesOfModule(source)).map((service) => describeService(service, true))
      const services = choose(found, given.all('service'), source).map((service) => forPython(service, output))
      const lines = pythonModule(services)
      await output.report({ source: `${lines.join('\n')}\n` }, lines)
      return exitCodes.ok
    } finally {
      // The module may have started a server or a timer, which would keep this process alive.
      setTimeout(() => process.stdout.write('', () => process.exit())).unref()
    }
  },
}

async function servicesOfServer(address: string, given: Arguments, output: Output): Promise<ServiceDescription[]> {
  const options = { metadata: metadataOf(given), timeoutMs: timeoutMsOf(given) }
  const request = { jsonSchemas: true }
  const services = await withConnection(given, output, (server) => fetchServices(server, options, request), address)
  const repeatsName = (named: { name: string }[]) => new Set(named.map(({ name }) => name)).size < named.length
  if (repeatsName(services) || services.some(({ methods }) => repeatsName(methods))) {
    throw protocolError('its list of services has a name twice')
  }
  return services
}

/** The library's own services are left out, unless they are named. */
function choose(services: ServiceDescription[], names: string[], source: string): ServiceDescription[] {
  const own = services.filter(({ name }) => !name.startsWith('rdma-rpc.'))
  const chosen = names.length === 0 ? own : services.filter(({ name }) => names.includes(name))
  const missing = names.find((name) => !chosen.some((service) => service.name === name))
  if (missing === undefined && chosen.length > 0) return chosen
  const present = own.map(({ name }) => name).join(', ')
  throw new RpcError(
    'NOT_FOUND',
    `${source} has no service${missing ? ` ${missing}. It has ${present || 'none'}` : ''}.`,
  )
}

/** Leaves out the methods that Python cannot have, and warns of them and of payloads that lose their types. */
function forPython({ name, methods }: ServiceDescription, { logger }: Output): ServiceDescription {
  const kept = methods.filter((method) => {
    const fullName = `${name}/${method.name}`
    if (!shapesInPython.includes(method.shape)) {
      logger.warn({}, `${fullName} is left out: Python has no method of the kind ${method.shape}.`)
      return false
    }
    const payloads = [method.input, method.output, ...method.errors.map(({ data }) => data)]
    const untyped = payloads.find((payload) => payload?.vendor !== undefined && payload.jsonSchema === undefined)
    if (untyped) logger.warn({}, `A payload of ${fullName} is Any: its ${untyped.vendor} schema gave no JSON Schema.`)
    return true
  })
  return { name, methods: kept }
}
