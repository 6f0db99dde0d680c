import fc from 'fast-check'
import { expect, it } from 'vitest'
import { IdTable } from './id-table.js'

it('holds what a Map would, whatever the ids', () => {
  const id = fc.oneof(
    fc.nat(40),
    fc.nat(8).map((high) => high << 20),
    fc.integer(),
  )
  const property = fc.property(fc.nat(1), fc.array(id, { maxLength: 200, size: 'max' }), (sharedBits, toggled) => {
    const table = new IdTable(sharedBits)
    const model = new Map()
    for (const id of toggled) {
      expect(table.get(id)).toBe(model.get(id))
      const wasThere = model.delete(id)
      expect(table.delete(id)).toBe(wasThere)
      if (!wasThere) table.add(model.set(id, { id }).get(id))
      expect(table.size).toBe(model.size)
    }
    expect(new Set(table.all())).toEqual(new Set(model.values()))
  })
  fc.assert(property, { seed: 1, numRuns: 50 * Number(process.env.RDMA_RPC_FUZZ_SCALE ?? 1) })
})
