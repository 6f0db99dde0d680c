// `npm test`, and with --long `npm run test:long`. Other arguments, such as parts of file names, go to vitest.
import { prepareLab } from './lab/index.js'
import { PROGRAMS, SKIPS_SET_UP, setUp } from './setup/checkout.js'
import { hostDeviceAddress } from './setup/host-device.js'
import { findReleaseProblem } from './setup/last-release.js'
import { runTool, say, ToolError } from './setup/programs.js'
import { findPythonProblem } from './setup/python.js'
import { lacksOfDevice } from './test/device-abilities.js'
import { PROJECTS } from './test/projects.js'
import { runProjects } from './test/run-projects.js'
import { announceVerdict } from './test/verdict.js'

/** @typedef {import('./test/projects.js').Project} Project */

await runTool(async () => {
  const args = process.argv.slice(2)
  const long = args.includes('--long')
  const vitestArguments = args.filter((arg) => arg !== '--long')
  setUp(PROGRAMS)
  if (!SKIPS_SET_UP) process.env.RDMA_RPC_BUNDLE_IS_FRESH = '1'

  const device = hostDeviceAddress()
  const labProblem = findLabProblem(long)
  const releaseProblem = findReleaseProblem()
  const pythonProblem = findPythonProblem(long ? ['tests', 'benchmarks', 'packaging'] : ['tests'])
  /** @param {Project} project */
  function problemOf({ needs, usesRelease, usesPython }) {
    if (usesPython && pythonProblem) return pythonProblem
    if (usesRelease && releaseProblem) return releaseProblem
    return !needs || (needs === 'device' && device) ? undefined : labProblem
  }
  const wanted = PROJECTS.filter((project) => Boolean(project.long) === long)
  if (device || !labProblem)
    say(`The verbs tests run on ${device ? `the device at ${device}` : 'Soft-RoCE, in the lab'}`)
  const lacks = device ? lacksOfDevice(device).names : []
  if (lacks.length > 0) say(`The device has no ${lacks.join(' and no ')}, so the tests that need them are left out`)

  const runnable = wanted.filter((project) => !problemOf(project))
  const lanes = [runnable.filter(isInDeviceLane), runnable.filter((project) => !isInDeviceLane(project))]
  const tallies = await Promise.all(
    lanes.filter((lane) => lane.length > 0).map((lane) => runProjects(namesOf(lane), vitestArguments)),
  )

  const leftOut = wanted.filter(problemOf)
  const problems = [...new Set(leftOut.map(problemOf))].join('\n')
  if (leftOut.length > 0) warnLoudly(`THESE TESTS DID NOT RUN: ${namesOf(leftOut).join(', ')}\n${problems}`)
  if (process.env.CI === 'true') tallies.push({ passed: 0, failed: leftOut.length, skipped: 0 })
  return announceVerdict(tallies)
})

/**
 * A guest is slow but rarely needs more than a core, so two lanes run side by side, and take about equally long.
 * Whatever may use the host's device shares one.
 * @param {Project} project
 */
function isInDeviceLane({ needs, long }) {
  return needs !== 'lab' && (long ? needs !== 'rxe' : needs !== undefined)
}

/** @param {boolean} withSoftIwarp */
function findLabProblem(withSoftIwarp) {
  try {
    prepareLab({ driver: withSoftIwarp ? 'siw' : 'rxe' })
    return undefined
  } catch (error) {
    if (error instanceof ToolError) return error.message
    throw error
  }
}

/** @param {Project[]} projects */
function namesOf(projects) {
  return projects.map(({ name }) => name)
}

/** @param {string} message */
function warnLoudly(message) {
  const rule = '!'.repeat(80)
  console.error(`\n${rule}\n${message}\n${rule}\n`)
}
