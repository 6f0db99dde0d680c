import { invalid } from '@rdma-rpc/core'

type NameOf<Options> = Options extends unknown ? keyof Options : never

/** A record, so that the compiler refuses both a missing name and one that the options do not have. */
export type OptionNames<Options> = Record<NameOf<Options>, true>

export function checkObject<T extends object>(name: string, value: T): T {
  if (typeof value === 'object' && value !== null && !Array.isArray(value)) return value
  throw invalid(`${name} must be an object.`)
}

/** For options that are read once: a misspelt `authenticate` or `tls` must not leave a server open. */
export function checkOptionNames<Options extends object>(
  owner: string,
  options: Options,
  names: NoInfer<OptionNames<Options>>,
  tolerated: Record<string, true> = {},
): Options {
  for (const name of Object.keys(checkObject(`The options of ${owner}`, options))) {
    if (Object.hasOwn(names, name) || Object.hasOwn(tolerated, name)) continue
    if (options[name as keyof Options] === undefined) continue
    const known = Object.keys(names).sort().join(', ')
    throw invalid(`${JSON.stringify(name)} is no option of ${owner}. It takes ${known}.`)
  }
  return options
}
