// A contract whose names Python cannot spell, or already uses.
import { list, method, oneOf, optional, service, struct, value } from 'rdma-rpc'
import { z } from 'zod'

export const NAMES = [
  ...['class', 'class_', 'None', 'match', 'self', 'list', 'int', 'str', 'bytes', 'datetime', 'np', 'rpc', 'mro'],
  ...['Result', 'Stub', 'Union', 'abstractmethod', 'init', 'Init', 'items', 'ListHandlers', 'ListListInput'],
  ...['__init__', '__class__', '__proto__', '__private', '_is_protocol', '_', '1st', 'a-b', 'a.b', 'a_b', 'a b', 'aB'],
  ...[
    'größe',
    '推理',
    'ﬁn',
    'fin',
    'e\u0301',
    '\u0301',
    '😀',
    '\u1c89',
    '\u202eabc',
    '\u3164',
    '\0',
    '{x}',
    '\\',
    '\\N',
  ],
  ...['"', "'", `"'`, '"""', '"\nraise SystemExit(9)\n"', '\r', '\u2028', '# type: ignore', 'long'.repeat(60)],
]
const each = (make) => Object.fromEntries(NAMES.map((name) => [name, make(name)]))

const fields = struct(each(() => optional(struct({ list: 'u8', datetime: 'date' }))))
const methods = each((name) => method(struct({ [name]: oneOf(name), bytes: 'bytes' }), value()))
const errors = each(() => value())

export default {
  list: service('list', methods),
  fields: service('fields/all', {
    structs: method(fields, oneOf(each(() => 'u8')), { errors }),
    memory: method(struct({ rpc: 'region', Moved: 'span' }), list('span')),
    schemas: method(z.object(each((name) => z.object({ [name]: z.literal(name) }).meta({ id: name }))), value()),
  }),
  ...Object.fromEntries(NAMES.filter((name) => name !== 'list').map((name) => [`${name} service`, service(name, {})])),
}
