import { expect, test } from 'vitest'
import { judge } from './verdicts.js'

const figure = (id, column, value) => ({ subject: { id }, column, value })
const run = (ours, theirs) => ({
  rate: [figure('ours', 'calls', ours), ...(theirs === undefined ? [] : [figure('theirs', 'calls', theirs)])],
})
const twice = { scenario: 'rate', figure: ['ours', 'calls'], over: ['theirs', 'calls'], relation: 'at least', bound: 2 }

test('takes the median of the ratios, not the ratio of the medians', () => {
  const verdict = judge(twice, [run(10, 10), run(30, 20), run(40, 1)], false)
  expect(verdict).toMatchObject({ runs: [1, 1.5, 40], measured: 1.5, holds: false })
})

test('leaves out a run that lacks either side', () => {
  expect(judge(twice, [run(9), {}, run(6, 2)], false)).toMatchObject({ runs: [3], holds: true })
})

test('a target without figures neither holds nor fails', () => {
  expect(judge(twice, [run(9)], false)).toMatchObject({ measured: null, holds: null })
})

test.each([
  ['at least', [false, true, true]],
  ['at most', [true, true, false]],
  ['under', [true, false, false]],
])('"%s" below, at and above its bound', (relation, expected) => {
  expect([1, 2, 3].map((ours) => judge({ ...twice, relation }, [run(ours, 1)], false).holds)).toEqual(expected)
})

test('of several columns the largest counts, and all must be there', () => {
  const target = { scenario: 'idle', figure: ['ours', 'client', 'server'], relation: 'under', bound: 1 }
  const client = figure('ours', 'client', 0.1)
  expect(judge(target, [{ idle: [client, figure('ours', 'server', 4)] }], false).measured).toBe(4)
  expect(judge(target, [{ idle: [client] }], false).holds).toBeNull()
})

test('only Soft-RoCE judges a Soft-RoCE target', () => {
  const holds = (onSoftRoce) => judge({ ...twice, softRoce: true }, [run(4, 1)], onSoftRoce).holds
  expect([holds(true), holds(false)]).toEqual([true, null])
})
