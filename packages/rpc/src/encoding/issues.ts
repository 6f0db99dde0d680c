import type { StandardSchemaV1 } from '@standard-schema/spec'
import { formatPath, shorten } from './faults.js'

const issuesShown = 5

/** A schema's complaints on one line. A peer chooses the input, so the length is bounded. */
export function describeIssues(issues: readonly StandardSchemaV1.Issue[]): string {
  const lines = issues.slice(0, issuesShown).map(({ path = [], message }) => {
    const text = shorten(String(message), 200)
    const steps = Array.from(path, (step) => (typeof step === 'object' && step !== null ? step.key : step))
    return steps.length === 0 ? text : `${shorten(formatPath(steps.map(printable)), 200)}: ${text}`
  })
  if (issues.length > issuesShown) lines.push(`and ${issues.length - issuesShown} more`)
  return lines.join('; ') || 'the schema gave no reason'
}

// Libraries put the key of a Map or the member of a Set in a path, whatever its type.
function printable(step: unknown): PropertyKey {
  return typeof step === 'string' || typeof step === 'number' || typeof step === 'symbol' ? step : '?'
}
