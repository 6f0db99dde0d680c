// Finds the services that a JavaScript or TypeScript module exports.
import { statSync } from 'node:fs'
import { resolve } from 'node:path'
import { pathToFileURL } from 'node:url'
import { invalid, isRecord, messageOf, RpcError } from '@rdma-rpc/core'
import { isCompiled } from '../../contract/method-spec.js'
import type { Service } from '../../contract/types.js'
import { UsageError } from '../command.js'

const typeScriptRemedy =
  'Node.js imports TypeScript from 22.18 on, if it needs only its types removed and its imports name .ts files. ' +
  'Otherwise give the compiled .js file, or install tsx and set NODE_OPTIONS=--import=tsx.'

export async function servicesOfModule(path: string): Promise<Service[]> {
  if (!statSync(path, { throwIfNoEntry: false })?.isFile()) {
    throw new UsageError(`${path} is no file. Give a module that exports services, or an address such as shm://model.`)
  }
  // CommonJS exports, and services that are exported together, lie one level down.
  const exported = Object.values(await importQuietly(path))
  const candidates = exported.flatMap((each) => [each, ...(isRecord(each) ? Object.values(each) : [])])
  const services = [...new Set(candidates.filter(looksLikeService))]
  if (services.length === 0) throw invalid(`${path} exports no service. Export the result of service(name, methods).`)
  // The payloads of another copy would pass for users' codecs.
  if (!services.every(isCompiled)) {
    const remedy = "Run `npx rdma-rpc` in the contract's own project."
    throw new RpcError('FAILED_PRECONDITION', `${path} uses another copy of rdma-rpc than this command. ${remedy}`)
  }
  const repeated = services.find(({ name }, index) => services.findIndex((other) => other.name === name) < index)
  if (repeated) throw invalid(`${path} exports two services named ${repeated.name}. Put each in a module of its own.`)
  return services
}

/** What the module prints goes to standard error, since standard output becomes the generated file. */
async function importQuietly(path: string): Promise<object> {
  const { stdout, stderr } = process
  const { write } = stdout
  stdout.write = stderr.write.bind(stderr)
  try {
    return await import(pathToFileURL(resolve(path)).href)
  } catch (cause) {
    const isFromNode = cause instanceof SyntaxError || /^ERR_/.test(Object(cause).code)
    const remedy = isFromNode && /\.[cm]?tsx?$/i.test(path) ? ` ${typeScriptRemedy}` : ''
    const why = messageOf(cause).replace(/\s+/g, ' ').replace(/\.?$/, '.')
    throw new RpcError('INVALID_ARGUMENT', `Cannot import ${path}: ${why}${remedy}`, { cause })
  } finally {
    stdout.write = write
  }
}

function looksLikeService(candidate: unknown): candidate is Service {
  if (!isRecord(candidate) || !Object.isFrozen(candidate)) return false
  return typeof candidate.name === 'string' && isRecord(candidate.methods)
}
