import { invalid, messageOf } from '@rdma-rpc/core'
import { UsageError } from './command.js'

/** As `JSON.parse`, but it refuses a number that would silently become another, and takes a byte order mark. */
export function parseJson(source: string, what = 'The input'): unknown {
  let json: unknown
  try {
    json = JSON.parse(source.replace(/^\uFEFF/, ''))
  } catch (cause) {
    throw new UsageError(`${what} is not JSON: ${messageOf(cause)}. A string needs quotes of its own, as in '"hi"'.`)
  }
  for (const literal of numberLiterals(source)) checkNumber(literal)
  return json
}

/** Of valid JSON. Node.js 20 does not show a reviver the text of a number. */
function* numberLiterals(source: string): Iterable<string> {
  let inString = false
  for (const [token] of source.matchAll(/\\.|"|-?\d[\d.eE+-]*/g)) {
    if (token === '"') inString = !inString
    else if (!inString) yield token
  }
}

/** A fraction or an exponent asks for a float, and so for the nearest one. */
function checkNumber(literal: string): void {
  const number = Number(literal)
  if (!Number.isFinite(number)) {
    const remedy = 'Put it in quotes if the method takes a string.'
    throw invalid(`The input has ${literal}, which is too large for a number. ${remedy}`)
  }
  if (Number.isSafeInteger(number) || /[.eE]/.test(literal) || BigInt(literal) === BigInt(number)) return
  throw invalid(
    `The input has ${literal}, which a number cannot hold exactly. Put it in quotes for a u64 or i64 field, or if ` +
      `the method takes a string. To send the nearest float, write ${literal}.0.`,
  )
}
