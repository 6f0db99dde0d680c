import { noMemory } from '@rdma-rpc/core'
import type { MethodSpec } from '../contract/method-spec.js'
import { noRegions } from '../encoding/index.js'
import { type Checked, PayloadReader } from '../messages/payload-reader.js'
import type { ReceivedPayload } from '../messages/received.js'

export const noSource = { maxDepth: 0, regionAt: noRegions }

/** A message that Connect has decoded already, from protobuf or JSON. */
export class DecodedPayload implements ReceivedPayload {
  readonly memory = noMemory
  readonly start = 0
  readonly end = 0
  readonly attachments = undefined
  readonly blocks = undefined

  constructor(
    readonly message: unknown,
    readonly byteLength: number,
  ) {}

  copy(): this {
    return this
  }
}

export class DecodedReader extends PayloadReader {
  constructor({ input, name }: MethodSpec) {
    super(input, noSource, 'INVALID_ARGUMENT', `The input of ${name}`)
  }

  protected override decode(payload: ReceivedPayload): Checked {
    return { value: (payload as DecodedPayload).message, error: undefined }
  }
}
