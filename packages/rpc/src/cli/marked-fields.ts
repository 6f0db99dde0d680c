import { invalid, isRecord } from '@rdma-rpc/core'

/**
 * Converts the part of the input that a flag such as `--date` marks.
 *
 * `path` is field names joined by dots, or a dot for the whole value. It applies to every item of an array on its way,
 * and passes over null. It must lead somewhere, or a misspelt name would send the JSON as it is.
 */
export function convertMarked(
  json: unknown,
  flag: string,
  path: string,
  convertPart: (part: unknown, place: () => string) => unknown,
): unknown {
  let isFound = false
  const convert = (part: unknown, keys: string[]): unknown => {
    const [key, ...rest] = keys
    if (key === undefined || part === null || (Array.isArray(part) && part.length === 0)) isFound = true
    if (Array.isArray(part)) return part.map((item) => convert(item, keys))
    if (part === null || part instanceof Date) return part
    if (key === undefined) return convertPart(part, () => `The value at --${flag} ${path}`)
    return isRecord(part) && Object.hasOwn(part, key) ? { ...part, [key]: convert(part[key], rest) } : part
  }
  const converted = convert(json, path === '.' ? [] : path.split('.'))
  if (!isFound) throw invalid(`The input has nothing at --${flag} ${path}.`)
  return converted
}
