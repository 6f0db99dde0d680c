import { runAgainstItself } from './tool.js'

/** Reads a column of the CSV that `ucx_perftest -f -v` prints. */
export function parseUcx(output: string, column: string): number {
  const rows = output.split('\n').map((line) => line.split(',').map((cell) => cell.trim()))
  const index = rows.find((row) => row.includes(column))?.indexOf(column) ?? -1
  const value = Number(rows.findLast((row) => row.length > 1 && /^\d+$/.test(row[0] ?? ''))?.[index])
  if (!(value > 0)) throw new Error(`Cannot find "${column}" in the output of ucx_perftest:\n${output}`)
  return value
}

async function measure(test: string, iterations: number, column: string): Promise<number> {
  const args = ['-t', test, '-x', 'posix', '-d', 'memory', '-s', '64', '-n', `${iterations}`, '-w', '1000', '-f', '-v']
  return parseUcx(await runAgainstItself('ucx_perftest', args, '127.0.0.1'), column)
}

/** It reports half of the round trip. */
export const ucxRoundTripUs = async () => 2 * (await measure('am_lat', 20_000, '50.0_percentile_lat'))
export const ucxMessagesPerSecond = () => measure('am_bw', 300_000, 'overall_mr')
