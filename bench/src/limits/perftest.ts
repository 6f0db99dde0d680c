import type { Device } from '../device.js'
import { runAgainstItself } from './tool.js'

const MiB = 2 ** 20
const ATTEMPTS = 3

/** Reads a column of perftest's table. Undefined for the zero or infinity that it prints when its clock calibration fails. */
export function parsePerftest(output: string, column: string): number | undefined {
  const lines = output.split('\n')
  const headerAt = lines.findIndex((line) => line.includes('#bytes'))
  // A heading may hold spaces, but all except the first two end in a unit.
  const headings = lines[headerAt]?.match(/#\w+|\S[^[]*\[[^\]]*\]/g) ?? []
  const row = lines.slice(headerAt + 1).find((line) => /^\s*\d+\s+\d+\s/.test(line))
  const cell = row?.trim().split(/\s+/)[headings.findIndex((heading) => heading.startsWith(column))]
  if (cell === undefined) throw new Error(`Cannot find "${column}" in perftest's output:\n${output}`)
  const value = Number(cell)
  return Number.isFinite(value) && value > 0 ? value : undefined
}

/** perftest between two processes on this host's own device, with its default depths. */
export function perftest(device: Device) {
  const effort = device.softRoce ? 1 : 50

  async function measure(program: string, bytes: number, iterations: number, column: string, factor: number) {
    const args = ['-R', '-F', '-d', device.name, '-s', `${bytes}`, '-n', `${iterations * effort}`]
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      const value = parsePerftest(await runAgainstItself(program, args, device.host), column)
      if (value !== undefined) return value * factor
    }
    return undefined
  }

  return {
    // It reports half of the round trip.
    roundTripUs: () => measure('ib_send_lat', 64, 3000, 't_typical', 2),
    messagesPerSecond: () => measure('ib_send_bw', 64, 8000, 'MsgRate', 1e6),
    // Its "MB" is 2^20 bytes.
    bytesPerSecond: (kind: 'read' | 'write') => measure(`ib_${kind}_bw`, MiB, 40, 'BW average', MiB),
  }
}
