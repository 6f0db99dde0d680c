import { type Code, isBlock, messageOf, RpcError } from '@rdma-rpc/core'
import type { StandardSchemaV1 } from '@standard-schema/spec'
import type { PayloadSpec } from '../contract/method-spec.js'
import { HeadReader } from '../encoding/head-reader.js'
import { describeIssues, type Encoding, type MessageSource } from '../encoding/index.js'
import { forkContext } from '../support/callbacks.js'
import { isThenable } from '../support/promises.js'
import type { ReceivedPayload } from './received.js'

export type Checked = { readonly value: unknown; readonly error: undefined } | { readonly error: RpcError }

/** `instanceof` would walk the prototypes, where this is one check of the object's shape. */
export function isPending(checked: Checked | Promise<Checked>): checked is Promise<Checked> {
  return !('error' in checked)
}

/** Turns one connection's messages into values of one type of payload. Nothing here throws or rejects. */
export class PayloadReader {
  readonly validates: boolean
  private readonly encoding: Encoding
  private readonly schema: StandardSchemaV1 | undefined

  constructor(
    spec: PayloadSpec,
    private readonly source: MessageSource,
    /** For a bad payload. A bad input is the caller's fault, and a bad output the handler's. */
    private readonly code: Code,
    /** Names the payload in errors, as in `The input of kv/get`. */
    private readonly what: string,
  ) {
    this.encoding = spec.encoding
    this.schema = spec.schema
    this.validates = spec.schema !== undefined
  }

  /** `read`, for a caller in a link's async context, which a user's codec or schema must not change. */
  readIsolated(payload: ReceivedPayload): Checked | Promise<Checked> {
    const runsUserCode = this.validates || this.encoding.runsUserCode
    return runsUserCode ? forkContext().runInAsyncScope(this.read, this, payload) : this.read(payload)
  }

  /** The same without validation. */
  decodeIsolated(payload: ReceivedPayload): Checked {
    return this.encoding.runsUserCode ? forkContext().runInAsyncScope(this.decode, this, payload) : this.decode(payload)
  }

  /** Decodes and validates. The payload is not used after it returns. */
  read(payload: ReceivedPayload): Checked | Promise<Checked> {
    const decoded = this.decode(payload)
    return this.validates && decoded.error === undefined ? this.validate(decoded.value) : decoded
  }

  /** Only if it `validates`. Stays synchronous where the schema is. */
  validate(value: unknown): Checked | Promise<Checked> {
    const { code, what } = this
    const judge = (result: StandardSchemaV1.Result<unknown>): Checked =>
      result.issues === undefined
        ? { value: result.value, error: undefined }
        : { error: new RpcError(code, `${what} is invalid: ${describeIssues(result.issues)}`) }
    const broke = (cause: unknown): Checked => ({
      error: new RpcError(code, `${what} is invalid: its schema threw.`, { cause }),
    })
    try {
      const result = (this.schema as StandardSchemaV1)['~standard'].validate(value)
      return isThenable(result) ? Promise.resolve(result).then(judge).catch(broke) : judge(result)
    } catch (cause) {
      return broke(cause)
    }
  }

  protected decode(payload: ReceivedPayload): Checked {
    const untaken = payload.attachments && withBlocks(payload.attachments, payload)
    try {
      const reader = new HeadReader(payload.memory, payload.start, payload.end, this.source, untaken)
      const value = reader.finish(this.encoding.read)
      // Nobody else would release a block that the value does not hold.
      if (untaken !== undefined) for (const attachment of untaken) if (isBlock(attachment)) attachment.release()
      return { value, error: undefined }
    } catch (cause) {
      return this.undecodable(cause)
    }
  }

  private undecodable(cause: unknown): Checked {
    const code = cause instanceof RpcError && cause.code === 'RESOURCE_EXHAUSTED' ? cause.code : this.code
    return { error: new RpcError(code, `${this.what} cannot be decoded: ${messageOf(cause)}`, { cause }) }
  }
}

function withBlocks(buffers: readonly (ArrayBuffer | undefined)[], { blocks }: ReceivedPayload) {
  let spans = 0
  return buffers.map((buffer) => buffer ?? blocks?.list[spans++])
}
