import { builtins } from '@rdma-rpc/core'

type Json = string | number | readonly Json[]

/** The first 16 hexadecimal digits of the SHA-256 of `data` as compact JSON. */
export function fingerprint(data: Json): string {
  return builtins.crypto.createHash('sha256').update(spell(data)).digest('hex').slice(0, 16)
}

// JSON.stringify gets no array, since it would obey a `toJSON` that any library may have put on a prototype.
function spell(data: Json): string {
  return typeof data === 'object' ? `[${data.map(spell).join(',')}]` : JSON.stringify(data)
}
