import { say } from '../setup/programs.js'

/**
 * Prints the closing line of a run, and returns its exit code.
 * @param {import('./tally-reporter.js').Tally[]} tallies
 */
export function announceVerdict(tallies) {
  const total = (/** @type {'passed' | 'failed' | 'skipped'} */ kind) =>
    tallies.reduce((sum, tally) => sum + tally[kind], 0)
  const noneRan = total('passed') + total('failed') === 0
  if (noneRan) say('No test ran. Check the file names and patterns given after `--`.')
  if (total('skipped') > 0) console.log(`${total('skipped')} skipped`)
  console.log(`${total('passed')} passed, ${total('failed')} failed`)
  return total('failed') > 0 || noneRan ? 1 : 0
}
