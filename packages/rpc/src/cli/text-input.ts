import { createInterface } from 'node:readline'
import { buffer } from 'node:stream/consumers'
import { UsageError } from './command.js'

const utf8 = new TextDecoder('utf-8', { fatal: true })

/** Drops a byte order mark. `what` names the bytes in the error. */
export function decodeText(bytes: Uint8Array, what: string): string {
  try {
    return utf8.decode(bytes)
  } catch (cause) {
    if (!(cause instanceof TypeError)) throw cause
    throw new UsageError(`${what} is not UTF-8. Save it as UTF-8, or convert it with iconv.`)
  }
}

export async function readStdin(): Promise<string> {
  return decodeText(await buffer(process.stdin), 'Standard input')
}

/** Yields the lines of standard input that are not blank. */
export async function* readStdinLines(): AsyncIterable<{ text: string; place: string }> {
  let number = 0
  // Latin-1 keeps every byte, so that each line is decoded alone and an error can name it.
  for await (const line of createInterface({ input: process.stdin.setEncoding('latin1'), crlfDelay: Infinity })) {
    const place = `Line ${++number} of standard input`
    const text = decodeText(Buffer.from(line, 'latin1'), place)
    if (text.trim() !== '') yield { text, place }
  }
}
