import { expect, test } from 'vitest'
import { parsePerftest } from './perftest.js'

const preamble = ` Mtu             : 1024[B]
 GID: 00:00:00:00:00:00:00:00:00:00:255:255:192:00:02:01
---------------------------------------------------------------------------------------`
const latency = `${preamble}
 #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec] 
 64      1000          113.79         10546.77      1543.60  \t       1950.03     \t1916.91\t\t7479.74 \t\t10546.77
`
const bandwidth = (row) => `${preamble}
 #bytes     #iterations    BW peak[MB/sec]    BW average[MB/sec]   MsgRate[Mpps]
${row}
`

test('finds a column by its heading', () => {
  expect(parsePerftest(latency, 't_typical')).toBe(1543.6)
  expect(parsePerftest(latency, '99% percentile')).toBe(7479.74)
  const output = bandwidth(' 64         1000             0.48               0.32   \t\t   0.005264')
  expect(parsePerftest(output, 'BW average')).toBe(0.32)
  expect(parsePerftest(output, 'MsgRate')).toBe(0.005264)
})

test('passes over a warning between the heading and the row', () => {
  const output = bandwidth('Correlation coefficient r^2: 0.8 < 0.9\n 64  1000  0.48  0.32  0.005')
  expect(parsePerftest(output, 'MsgRate')).toBe(0.005)
})

test.each(['0.000000', 'inf', '-nan'])('discards %s, the mark of a failed calibration', (cell) => {
  expect(parsePerftest(bandwidth(` 64  1000  0.00  0.00  ${cell}`), 'MsgRate')).toBeUndefined()
})

test('shows the output when the figure is not in it', () => {
  expect(() => parsePerftest('Unable to init the socket connection', 'MsgRate')).toThrow('Unable to init')
  expect(() => parsePerftest(latency, 'MsgRate')).toThrow('Cannot find "MsgRate"')
})
