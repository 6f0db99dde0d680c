import { isRecord, RpcError, refuseSurplus } from '@rdma-rpc/core'
import { type Codec, codecOf } from '../codec.js'
import { describeValue, shorten } from '../faults.js'
import { type FieldTypes, fieldTypes } from './field-types.js'
import { fingerprint } from './fingerprint.js'
import { generatedCoder } from './generated-coder.js'
import { interpretedCoder } from './interpreted-coder.js'
import { layOut } from './layout.js'

type Declared = readonly [name: string, type: keyof FieldTypes]

/** A fixed layout, written straight into the send buffer: the fastest path. Out-of-range values are refused. */
export function struct<const F extends Record<string, keyof FieldTypes>>(
  fields: F,
  ...surplus: []
): Codec<{ -readonly [K in keyof F]: FieldTypes[F[K]] }> {
  refuseSurplus('struct()', surplus)
  const declared = checkFields(fields)
  const layout = layOut(declared)
  const { encode, decode } = generatedCoder(layout) ?? interpretedCoder(layout)
  return codecOf({ id: `struct:${fingerprint(declared)}`, encode, decode, fields: declared })
}

function checkFields(fields: unknown): Declared[] {
  if (!isRecord(fields)) {
    throw new RpcError(
      'INVALID_ARGUMENT',
      `struct() takes an object such as { id: 'u32', name: 'string' }, not ${describeValue(fields)}.`,
    )
  }
  return Object.entries(fields).map(([name, type]): Declared => {
    if (typeof type === 'string' && Object.hasOwn(fieldTypes, type)) return [name, type as keyof FieldTypes]
    const given = typeof type === 'string' ? JSON.stringify(shorten(type, 40)) : describeValue(type)
    throw new RpcError(
      'INVALID_ARGUMENT',
      `The struct field ${JSON.stringify(name)} has the type ${given}. ` +
        `Use one of ${Object.keys(fieldTypes).join(', ')}, or value() for data that nests.`,
    )
  })
}
