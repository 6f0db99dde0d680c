import { once } from 'node:events'
import { type Logger, messageOf, RpcError } from '@rdma-rpc/core'
import { printableText } from '../logging/printable.js'
import { toJson } from './json.js'

/** The escapes are JSON's, so JSON keeps its meaning. */
const printable = (text: string): string => printableText(text, Infinity)

/** Everything is printed through here, so no peer's text reaches the terminal unescaped. */
export class Output {
  /** Shows the library's warnings, such as why `auto://` fell back. */
  readonly logger: Logger = {
    debug() {},
    info() {},
    warn: (fields, message) => this.warn(fields, message),
    error: (fields, message) => this.warn(fields, message),
  }

  constructor(readonly wantsJson: boolean) {}

  /** A command's findings, as data or as lines for people. */
  report(data: unknown, lines: readonly string[]): Promise<void> {
    return this.print(this.wantsJson ? [JSON.stringify(toJson(data))] : lines)
  }

  /** A report that takes the place of the last one on a terminal, and follows it anywhere else. */
  screen(data: unknown, lines: readonly string[]): Promise<void> {
    const { stdout } = process
    if (this.wantsJson || !stdout.isTTY) return this.report(data, [...lines, ''])
    stdout.cursorTo(0, 0)
    stdout.clearScreenDown()
    return this.print(stdout.rows > 1 ? lines.slice(0, stdout.rows - 1) : lines)
  }

  value(value: unknown): Promise<void> {
    return this.print(JSON.stringify(toJson(value), undefined, this.wantsJson ? 0 : 2).split('\n'))
  }

  failure(code: string, error: unknown): void {
    const message = messageOf(error)
    const { reason, data } = error instanceof RpcError ? error : { reason: undefined, data: undefined }
    const declared = reason === undefined ? undefined : { reason, data: toJson(data) }
    if (this.wantsJson) this.complain(JSON.stringify({ error: { code, message, ...declared } }))
    else this.complain(`rdma-rpc: ${code}: ${message}${declared ? ` ${JSON.stringify(declared)}` : ''}`)
  }

  private warn(fields: object, text: string): void {
    const { err, reasons = {} } = fields as { err?: unknown; reasons?: Record<string, string> }
    const why = Object.entries(reasons).map(([link, reason]) => `${link}: ${reason}`)
    const message = [text, ...why, ...(err === undefined ? [] : [messageOf(err)])].join(' ')
    this.complain(this.wantsJson ? JSON.stringify({ warning: { message } }) : `rdma-rpc: warning: ${message}`)
  }

  private complain(line: string): void {
    process.stderr.write(`${printable(line)}\n`)
  }

  /** Waits for a slow reader, which in turn slows a stream's sender. */
  private async print(lines: readonly string[]): Promise<void> {
    const text = lines.map((line) => `${printable(line)}\n`).join('')
    if (!process.stdout.write(text)) await once(process.stdout, 'drain')
  }
}
