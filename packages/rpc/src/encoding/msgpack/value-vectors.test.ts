// The values of docs/protocol/encodings.md, written from that page.
// A failure here is a break of the protocol. Mend the code, not the bytes.
import assert from 'node:assert'
import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { Tensor } from '../tensor/tensor.js'
import { decode, encode } from '../wire.fixture.js'
import { valueEncoding } from './value-encoding.js'

const vectors = JSON.parse(readFileSync(new URL('../../../../../docs/protocol/vectors/values.json', import.meta.url)))

test.each(vectors)('$name is written and read as specified', ({ name, javascript, hex, readOnly }) => {
  const message = Buffer.from(hex.replaceAll(' ', ''), 'hex')
  const received = decode(valueEncoding, message)
  if (name === 'Float16Array' && !globalThis.Float16Array) {
    assert.deepStrictEqual(received, new Tensor('float16', Uint16Array.of(0x3c00), [1]))
    return
  }
  const value = new Function('Tensor', `return ${javascript}`)(Tensor)
  assert.deepStrictEqual(received, value)
  if (value instanceof Map) expect([...received]).toEqual([...value])
  if (!readOnly) expect(encode(valueEncoding, value)).toEqual(message)
})
