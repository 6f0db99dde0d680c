import { closeSync, openSync } from 'node:fs'
import { devNull } from 'node:os'
import { RpcError } from './errors.js'

const causeAndRemedy = 'too many files are open. Raise the limit with `ulimit -n`.'

/** Whether a system call failed at the limit on open files, of the process or of the system. */
export function isOutOfDescriptors(error: unknown): boolean {
  const code = (error as { code?: unknown } | null | undefined)?.code
  return code === 'EMFILE' || code === 'ENFILE'
}

/** Finds out by opening that many, since nothing else can tell. */
export function lacksDescriptors(count = 1): boolean {
  const opened: number[] = []
  try {
    while (opened.length < count) opened.push(openSync(devNull, 'r'))
    return false
  } catch (error) {
    return isOutOfDescriptors(error)
  } finally {
    for (const descriptor of opened) closeSync(descriptor)
  }
}

export function noDescriptorsToLoad(what: string): RpcError {
  return new RpcError('RESOURCE_EXHAUSTED', `Cannot load ${what}: ${causeAndRemedy}`)
}

/** Warns once for each shortage, however often it is noticed. */
export class ShortageWarning {
  private isShort = false

  constructor(private readonly warn: (message: string) => void) {}

  update(isShort: boolean): void {
    if (isShort && !this.isShort) this.warn(`Cannot accept connections: ${causeAndRemedy}`)
    this.isShort = isShort
  }
}
