import { CARDS, cardEnvironment } from '../../test/cards/profiles.js'
import { sanitizedEnvironment } from '../../test/sanitizers/environment.js'

/**
 * @typedef {object} Project
 * @property {string} name
 * @property {string | string[]} include
 * @property {string[]} [exclude]
 * @property {Record<string, string>} [env]
 * @property {'device' | 'lab' | 'rxe' | 'siw'} [needs] Any RDMA device, guests that the tests boot, or a guest with
 *   that driver.
 * @property {boolean} [usesRelease] Needs the last release's sources, which are in the history.
 * @property {boolean} [usesPython] Runs the Python package.
 * @property {{ globalSetup?: string, setupFiles?: string }} [setup] As vitest takes them.
 * @property {boolean} [long] Runs in `npm run test:long`, and not in `npm test`.
 */

const ANY = '**/*.test.{ts,js}'
const VERBS = '**/*.verbs.test.{ts,js}'
const LAB = '**/*.lab.test.{ts,js}'
const LONG = '**/*.long.test.{ts,js}'
const LONG_VERBS = '**/*.verbs.long.test.{ts,js}'
const CONFORMANCE = 'test/conformance/**/*.test.js'
const COMPATIBILITY = 'test/compatibility/**/*.test.js'
const PYTHON = 'test/python/**/*.test.js'
// These run in the projects for Python too, with one end of each pair there.
const MEMORY_SCENARIOS = 'test/conformance/memory/{atomics,grants,regions,transfers}.test.js'
const PYTHON_SLOW_IN_A_GUEST = ['test/python/{blocks,ownership,python-client,python-server}.test.js', MEMORY_SCENARIOS]
// They start processes or move much data, and in a guest would take `npm test` past ten minutes.
const SLOW_IN_A_GUEST = [
  'calls/{capture,deadlines,large-values,payloads,processes,sizes}',
  'load/*',
  'endpoints/{addresses,backoff,balancing,fairness,keepalive,reconnect,restarts,slow-servers}',
  'memory/{mixed-traffic,spans-ended,transfers-delayed,transfers-ended}',
  'streams/{cancellation,flow-control,interleavings,topic}',
  'survival/{default-logger,descriptors,survival}',
].map((names) => `test/conformance/${names}.test.js`)
// They mostly wait, and test what lies above the link, so `npm test` runs them on shared memory alone.
const SLOW_ON_THE_HOST = ['endpoints/{keepalive,restarts}', 'load/shedding', 'survival/{default-logger,survival}'].map(
  (names) => `test/conformance/${names}.test.js`,
)
const CARD_TESTS = 'test/cards/*.test.js'
const LINK_CONTRACT = 'packages/native/src/rdma/contract.verbs.test.js'
// The other tests of the verbs API break a card's rules on purpose, as a user may, or need Soft-RoCE's own identity.
const VERBS_API = 'test/verbs/{capabilities,connections,devices,queues,shared-receives,windows}.verbs.test.js'

// One with every feature, and one without windows that reads inline data late.
const PYTHON_CARDS = /** @type {const} */ (['mlx5', 'mana'])

const NO_WINDOWS = { RDMA_RPC_TEST_WINDOWS: '0' }
const NO_ATOMICS = { RDMA_RPC_TEST_ATOMICS: '0' }
const SOFT_IWARP = { ...NO_WINDOWS, ...NO_ATOMICS }

/** @param {Record<string, boolean>} rdma */
const withOptions = (rdma) => ({ RDMA_RPC_TEST_OPTIONS: JSON.stringify(rdma) })

/**
 * @param {'tcp' | 'shm' | 'rdma'} link
 * @param {Record<string, string>} [lacks]
 */
function conformanceOn(link, lacks) {
  return { include: CONFORMANCE, exclude: [VERBS, LAB, LONG], env: { RDMA_RPC_TEST_LINK: link, ...lacks } }
}

/**
 * @param {'tcp' | 'shm' | 'rdma'} link
 * @param {Record<string, string>} [lacks]
 */
function pythonOn(link, lacks) {
  const include = ['test/python/*.test.js', MEMORY_SCENARIOS]
  return { ...conformanceOn(link, { RDMA_RPC_TEST_PYTHON: '1', ...lacks }), include, usesPython: true }
}

/**
 * Soft-RoCE behind the layer that makes it as strict as that card.
 * @param {import('../../test/cards/profiles.js').Profile} profile
 * @returns {Pick<Project, 'env' | 'needs' | 'setup'>}
 */
function asCard(profile) {
  const setup = { globalSetup: 'test/cards/compile.js', setupFiles: 'test/cards/watch.js' }
  return { env: { RDMA_RPC_TEST_LINK: 'rdma', ...cardEnvironment(profile) }, needs: 'rxe', setup }
}

/**
 * The addon's own tests and the conformance suite, under AddressSanitizer and UndefinedBehaviorSanitizer.
 * @param {'shm' | 'rdma'} link
 * @param {string} ownTests
 * @returns {Project}
 */
function sanitized(link, ownTests) {
  return {
    name: `sanitized-${link}`,
    include: [ownTests, CONFORMANCE],
    exclude: link === 'rdma' ? [LAB, LONG] : [VERBS, LAB, LONG],
    env: { RDMA_RPC_TEST_LINK: link, ...sanitizedEnvironment },
    setup: { globalSetup: 'test/sanitizers/build.js', setupFiles: 'test/sanitizers/check.js' },
    long: true,
  }
}

/** @type {Project[]} */
export const PROJECTS = [
  { name: 'unit', include: ANY, exclude: [VERBS, LAB, LONG, CONFORMANCE, COMPATIBILITY, PYTHON, CARD_TESTS] },
  { name: 'conformance-tcp', ...conformanceOn('tcp'), exclude: [VERBS, LAB, LONG, ...SLOW_ON_THE_HOST] },
  { name: 'conformance-tcp-slow', ...conformanceOn('tcp'), include: SLOW_ON_THE_HOST, long: true },
  { name: 'conformance-shm', ...conformanceOn('shm') },
  { name: 'conformance-rdma', ...conformanceOn('rdma'), exclude: [LONG, ...SLOW_IN_A_GUEST], needs: 'device' },
  { name: 'compatibility', include: COMPATIBILITY, usesRelease: true },
  { name: 'python', include: 'test/python/host/**/*.test.js', exclude: [LONG], usesPython: true },
  { name: 'python-tcp', ...pythonOn('tcp') },
  { name: 'python-shm', ...pythonOn('shm') },
  { name: 'python-rdma', ...pythonOn('rdma'), exclude: [LONG, ...PYTHON_SLOW_IN_A_GUEST], needs: 'device' },
  { name: 'verbs', include: VERBS, needs: 'device' },
  { name: 'cards', include: CARD_TESTS, exclude: [LONG], ...asCard(CARDS.mlx5) },
  { name: 'lab', include: LAB, needs: 'lab' },
  { name: 'long', include: LONG, exclude: [LONG_VERBS, CARD_TESTS], needs: 'lab', long: true },
  { name: 'long-verbs', include: LONG_VERBS, exclude: [PYTHON], needs: 'device', long: true },
  { name: 'conformance-rdma-slow', ...conformanceOn('rdma'), include: SLOW_IN_A_GUEST, needs: 'device', long: true },
  {
    name: 'conformance-no-windows',
    ...conformanceOn('rdma', { ...NO_WINDOWS, ...withOptions({ windows: false }) }),
    needs: 'device',
    long: true,
  },
  {
    name: 'conformance-own-receives',
    ...conformanceOn('rdma', withOptions({ sharedReceiveQueue: false })),
    needs: 'device',
    long: true,
  },
  { name: 'conformance-siw', ...conformanceOn('rdma', SOFT_IWARP), needs: 'siw', long: true },
  {
    name: 'conformance-siw-shared-receives',
    ...conformanceOn('rdma', { ...SOFT_IWARP, ...withOptions({ sharedReceiveQueue: true }) }),
    needs: 'siw',
    long: true,
  },
  {
    name: 'verbs-api-siw',
    include: ['examples/rping/*.verbs.long.test.js', 'test/verbs/{capabilities,shared-receives}.verbs.test.js'],
    env: SOFT_IWARP,
    needs: 'siw',
    long: true,
  },
  { name: 'python-rdma-slow', ...pythonOn('rdma'), include: PYTHON_SLOW_IN_A_GUEST, needs: 'device', long: true },
  { name: 'python-package-rdma', include: `test/python/${LONG_VERBS}`, needs: 'device', usesPython: true, long: true },
  { name: 'python-siw', ...pythonOn('rdma', SOFT_IWARP), needs: 'siw', long: true },
  ...PYTHON_CARDS.map((name) => {
    const card = asCard(CARDS[name])
    return { name: `python-${name}`, ...card, ...pythonOn('rdma', card.env), long: true }
  }),
  { name: 'verbs-api-mlx5', include: VERBS_API, ...asCard(CARDS.mlx5), long: true },
  { name: 'long-cards', include: 'test/cards/*.long.test.js', ...asCard(CARDS.mlx5), long: true },
  sanitized('shm', `packages/native/${ANY}`),
  { ...sanitized('rdma', `packages/native/${VERBS}`), needs: 'device' },
  ...Object.entries(CARDS).map(([name, profile]) => ({
    name: `conformance-${name}`,
    include: [CONFORMANCE, LINK_CONTRACT],
    exclude: [LAB, LONG],
    ...asCard(profile),
    long: true,
  })),
]
