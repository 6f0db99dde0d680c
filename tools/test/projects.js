/**
 * @typedef {object} Project
 * @property {string} name
 * @property {string} include
 * @property {string[]} [exclude]
 * @property {Record<string, string>} [env]
 * @property {'device' | 'lab' | 'siw'} [needs] Any RDMA device, guests that the tests boot, or a Soft-iWARP guest.
 * @property {boolean} [long] Runs in `npm run test:long`, and not in `npm test`.
 */

const ANY = '**/*.test.{ts,js}'
const VERBS = '**/*.verbs.test.{ts,js}'
const LAB = '**/*.lab.test.{ts,js}'
const LONG = '**/*.long.test.{ts,js}'
const LONG_VERBS = '**/*.verbs.long.test.{ts,js}'
const CONFORMANCE = 'test/conformance/**/*.test.js'

const NO_WINDOWS = { RDMA_RPC_TEST_WINDOWS: '0' }
const NO_ATOMICS = { RDMA_RPC_TEST_ATOMICS: '0' }

/**
 * @param {'tcp' | 'shm' | 'rdma'} link
 * @param {Record<string, string>} [lacks]
 */
function conformanceOn(link, lacks) {
  return { include: CONFORMANCE, exclude: [VERBS, LAB, LONG], env: { RDMA_RPC_TEST_LINK: link, ...lacks } }
}

/** @type {Project[]} */
export const PROJECTS = [
  { name: 'unit', include: ANY, exclude: [VERBS, LAB, LONG, CONFORMANCE] },
  { name: 'conformance-tcp', ...conformanceOn('tcp') },
  { name: 'conformance-shm', ...conformanceOn('shm') },
  { name: 'conformance-rdma', ...conformanceOn('rdma'), needs: 'device' },
  { name: 'verbs', include: VERBS, needs: 'device' },
  { name: 'lab', include: LAB, needs: 'lab' },
  { name: 'long', include: LONG, exclude: [LONG_VERBS], needs: 'lab', long: true },
  { name: 'long-verbs', include: LONG_VERBS, needs: 'device', long: true },
  { name: 'conformance-no-windows', ...conformanceOn('rdma', NO_WINDOWS), needs: 'device', long: true },
  { name: 'conformance-siw', ...conformanceOn('rdma', { ...NO_WINDOWS, ...NO_ATOMICS }), needs: 'siw', long: true },
]
