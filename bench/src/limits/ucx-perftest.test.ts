import { expect, test } from 'vitest'
import { parseUcx } from './ucx-perftest.js'

const output = `iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr
2000,0.532,0.563,0.563,108.37,108.37,1775554,1775555
`

test('finds a column by its heading', () => {
  expect(parseUcx(output, '50.0_percentile_lat')).toBe(0.532)
  expect(parseUcx(output, 'overall_mr')).toBe(1775555)
})

test('shows the output when the figure is not in it', () => {
  expect(() => parseUcx('no such transport', 'overall_mr')).toThrow('no such transport')
})
