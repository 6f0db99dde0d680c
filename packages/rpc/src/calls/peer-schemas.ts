// The two ends of a method may have different schemas. Each writes its own, and describes it once on the connection.
import { formatBytes, messageOf, RpcError } from '@rdma-rpc/core'
import type { MethodSpec, PayloadSpec, Signature } from '../contract/method-spec.js'
import type { Encoding } from '../encoding/index.js'
import type { ReceivedSchemas } from '../messages/received.js'

/** Of the messages whose descriptions one connection keeps. It bounds what is planned and compiled for a peer too. */
const maxDescriptionBytes = 256 * 1024

/** A peer's descriptions, as they came. An error stands for one that was over the limit. */
export interface Described {
  readonly input?: unknown
  readonly output?: unknown
}

export class DescriptionQuota {
  private bytes = 0

  take({ input, output, byteLength }: ReceivedSchemas): Described | undefined {
    if (input === undefined && output === undefined) return undefined
    if (this.bytes + byteLength > maxDescriptionBytes) return { input: input && overQuota, output: output && overQuota }
    this.bytes += byteLength
    return { input, output }
  }
}

const overQuota = new RpcError(
  'RESOURCE_EXHAUSTED',
  `One connection adapts to at most ${formatBytes(maxDescriptionBytes)} of schemas. Bring the two contracts closer together.`,
)

/** The handler checks both directions, so that it never runs for a caller that could not read its answer. */
export function reconcile(
  spec: MethodSpec,
  theirs: Signature,
  described: Described | undefined,
): PayloadSpec | RpcError {
  const { name, signature, input, output } = spec
  try {
    if (theirs.output !== signature.output) output.encoding.checkReader?.(usable(described?.output))
  } catch (cause) {
    return differs(`The output of ${name}`, cause)
  }
  return theirs.input === signature.input ? input : adapt(input, described?.input, `The input of ${name}`)
}

/** Only for a payload that is a schema. */
export function adapt(own: PayloadSpec, description: unknown, what: string): PayloadSpec | RpcError {
  try {
    return { ...own, encoding: own.encoding.adaptTo?.(usable(description)) ?? own.encoding }
  } catch (cause) {
    return differs(what, cause)
  }
}

/** The caller's view of an output. The handler describes its own before its first answer, and only if that differs. */
export function outputAsDescribed(own: PayloadSpec, described: () => Described | undefined): PayloadSpec {
  if (own.encoding.description === undefined) return own
  let adapted: Encoding | undefined
  const resolve = (): Encoding => {
    const description = described()?.output
    return description === undefined ? own.encoding : (own.encoding.adaptTo?.(usable(description)) as Encoding)
  }
  const encoding: Encoding = {
    id: own.encoding.id,
    write: own.encoding.write,
    read(reader) {
      adapted ??= resolve()
      return adapted.read(reader)
    },
  }
  return { ...own, encoding }
}

function usable(description: unknown): unknown {
  if (description === overQuota) throw overQuota
  return description
}

function differs(what: string, cause: unknown): RpcError {
  const code = cause instanceof RpcError && cause.code === 'RESOURCE_EXHAUSTED' ? cause.code : 'FAILED_PRECONDITION'
  return new RpcError(code, `${what} differs between the ends: ${messageOf(cause)}`)
}
