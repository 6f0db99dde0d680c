import type { Unit } from '../scenarios/scenario.js'

const SCALES: Record<Unit, { step: number; names: string[] }> = {
  µs: { step: 1000, names: [' µs', ' ms', ' s'] },
  '/s': { step: 1000, names: ['/s', ' k/s', ' M/s'] },
  'B/s': { step: 1000, names: [' B/s', ' kB/s', ' MB/s', ' GB/s'] },
  B: { step: 1024, names: [' B', ' KiB', ' MiB', ' GiB'] },
  '%': { step: 1, names: ['%'] },
  '×': { step: 1, names: [' ×'] },
  '': { step: 1, names: [''] },
}

/** At least three significant digits, in the largest unit that leaves at least 1. */
export function formatQuantity(value: number, unit: Unit): string {
  const { step, names } = SCALES[unit]
  const round = (scaled: number) => (Math.abs(scaled) >= 1000 ? Math.round(scaled) : Number(scaled.toPrecision(3)))
  let power = 0
  while (power < names.length - 1 && Math.abs(round(value / step ** power)) >= step) power++
  return `${round(value / step ** power)}${names[power]}`
}
