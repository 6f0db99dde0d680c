import { isDeepStrictEqual } from 'node:util'
import { keepShapeOf, RpcError } from '@rdma-rpc/core'
import type { MethodSpec } from '../contract/method-spec.js'
import type { Encoding } from '../encoding/index.js'
import { claimMoves, type Moves } from '../memory/move.js'
import { capture, type Encoded, withoutSpans } from '../messages/encoded.js'
import { decodeLocally } from '../messages/local-copy.js'
import type { StreamSender } from '../messages/sender.js'

/**
 * A call's output as it was handed over, while middleware delays the reply. The handler may reuse its value meanwhile,
 * so middleware that reads the output gets a copy, and it is changes to that copy that are sent.
 */
export class CapturedOutput {
  private copy: { readonly value: unknown } | undefined = undefined

  constructor(
    private readonly encoding: Encoding,
    private readonly body: Encoded,
    readonly moves: Moves | undefined,
  ) {}

  /** Throws if the value cannot travel. */
  static of(encoding: Encoding, value: unknown, sender: StreamSender): CapturedOutput {
    const body = capture(encoding.write, value, sender.maxDepth)
    sender.check(body)
    return new CapturedOutput(encoding, body, claimMoves(body.spans))
  }

  read(): unknown {
    this.copy ??= { value: decodeLocally(this.encoding, this.body) }
    return this.copy.value
  }

  /** The value or body to send. A user's codec may be unable to encode its own output, so it gets only a changed copy. */
  get latest(): unknown {
    const { copy, encoding, body } = this
    if (copy === undefined) return body
    return encoding.runsUserCode && isDeepStrictEqual(copy.value, decodeLocally(encoding, body)) ? body : copy.value
  }

  release(): void {
    this.body.release()
  }
}
keepShapeOf(CapturedOutput)

/** Gives a declared error a copy of its data, which the handler may reuse while middleware has the error. */
export function copyErrorData(thrown: unknown, { errors }: MethodSpec, sender: StreamSender): void {
  if (!(thrown instanceof RpcError) || thrown.reason === undefined) return
  const encoding = errors.get(thrown.reason)?.encoding
  // A user's codec may be unable to encode its own output.
  if (encoding === undefined || encoding.runsUserCode) return
  try {
    const body = withoutSpans(capture(encoding.write, thrown.data, sender.maxDepth))
    Object.assign(thrown, { data: decodeLocally(encoding, body) })
    body.release()
  } catch {
    // Sending the error reports what is wrong with its data.
  }
}
