import { readFileSync } from 'node:fs'

const ipcLockCapability = 1n << 14n

/** The kernel honours the capability only in the first user namespace, which maps every id to itself. */
export function mayLockAnything(): boolean {
  const capabilities = /^CapEff:\s*([\da-f]+)/m.exec(readOrEmpty('/proc/self/status'))?.[1] ?? '0'
  const isFirstNamespace = /^\s*(0\s+0\s+4294967295\s*)?$/.test(readOrEmpty('/proc/self/uid_map'))
  return isFirstNamespace && (BigInt(`0x${capabilities}`) & ipcLockCapability) !== 0n
}

export function readOrEmpty(path: string): string {
  try {
    return readFileSync(path, 'utf8')
  } catch {
    return ''
  }
}
