// Each library gets the schema, and the settings that suit it best.
import avsc from 'avsc'
import { Packr } from 'msgpackr'
import protobuf from 'protobufjs'
import type { Row } from '../load/pages.js'
import { pageSchema } from './rdma-rpc-rows.js'

export interface RowCodec {
  readonly id: string
  readonly name: string
  roundTrip(rows: Row[]): Row[]
}

const avroFields = (types: Record<string, avsc.Schema>) => Object.entries(types).map(([name, type]) => ({ name, type }))

const avroPage = avsc.Type.forSchema({
  type: 'array',
  items: {
    type: 'record',
    name: 'Row',
    fields: avroFields({
      id: 'int',
      visits: 'int',
      balance: 'double',
      rating: 'double',
      active: 'boolean',
      name: 'string',
      email: 'string',
      address: { type: 'record', name: 'Address', fields: avroFields({ city: 'string', zip: 'int' }) },
      tags: { type: 'array', items: 'string' },
    }),
  },
})

const protobufPage = protobuf
  .parse(`syntax = "proto3";
    message Address { string city = 1; uint32 zip = 2; }
    message Row {
      uint32 id = 1; uint32 visits = 2; double balance = 3; double rating = 4; bool active = 5;
      string name = 6; string email = 7; Address address = 8; repeated string tags = 9;
    }
    message Page { repeated Row rows = 1; }`)
  .root.lookupType('Page')

/** With shared structures, no message names its keys. */
const packr = new Packr({ useRecords: true, structures: [] })

export const ourRowCodec: RowCodec = {
  id: 'struct',
  name: 'rdma-rpc list(struct())',
  roundTrip: (rows) => pageSchema.decode(pageSchema.encode(rows)),
}

export const otherRowCodecs: readonly RowCodec[] = [
  { id: 'avsc', name: 'avsc', roundTrip: (rows) => avroPage.fromBuffer(avroPage.toBuffer(rows)) },
  {
    id: 'protobufjs',
    name: 'protobufjs',
    roundTrip: (rows) => Reflect.get(protobufPage.decode(protobufPage.encode({ rows }).finish()), 'rows'),
  },
  { id: 'msgpackr', name: 'msgpackr with records', roundTrip: (rows) => packr.unpack(packr.pack(rows)) },
]
