import { fileURLToPath } from 'node:url'

export const BUILD = fileURLToPath(new URL('build', import.meta.url))
export const LAYER = `${BUILD}/libcard.so`
export const OFFENDER = `${BUILD}/offender`

/** A limit of `Infinity` leaves that of the device below. */
const UNLIMITED = {
  /** 'roce', 'iwarp', or 'other', which the connection manager does not serve. */
  transport: 'roce',
  vendorId: 0x02c9,
  /** The one device that has the limits on windows and messages, so that the cards of a host can differ. */
  limitedDevice: 'all',
  rc: true,
  /** Whether the kernel copies pinned pages in a fork, as Linux does from 5.12 on. */
  copiesOnFork: true,
  /** true or false. With 'advertised' allocating one fails, and with 'unbindable' binding one does. */
  windows: /** @type {boolean | string} */ (true),
  atomics: true,
  sharedReceives: true,
  /** Whether a new region or window shows the key of the last one that was destroyed. Such a key opens nothing. */
  reusesKeys: false,
  portUp: true,
  /** Whether destroying a queue pair takes its completions out of their queue. */
  discardsCompletions: true,
  /** How a post reports failure: 'errno', 'negated' or 'minus-one'. */
  postErrors: 'errno',
  inlineBytes: Infinity,
  /** Whether a queue pair that asks for more gets `inlineBytes`, as on hns, and no error. */
  clampsInline: false,
  /** Whether the card reads the buffer of an inline request later, like any other. */
  ignoresInline: false,
  reads: Infinity,
  queueDepth: Infinity,
  completions: Infinity,
  regionBytes: Infinity,
  messageBytes: Infinity,
  /** If not, the port's max_msg_sz is 0. */
  reportsMessageBytes: true,
  /** Binds root too, and counts the rings of queues. */
  lockedBytes: Infinity,
}

/** @typedef {Partial<typeof UNLIMITED>} Profile */

/**
 * Each is like the card that it is named after in what is known to break programs, and no full model of it. The ways
 * of reporting errors and of treating late completions are spread over them so that each is met.
 * @satisfies {Record<string, Profile>}
 */
export const CARDS = {
  mlx5: { reads: 16 },
  e810: {
    vendorId: 0x8086,
    transport: 'iwarp',
    inlineBytes: 101,
    windows: false,
    atomics: false,
    sharedReceives: false,
  },
  bnxt_re: { vendorId: 0x14e4, windows: 'advertised', inlineBytes: 96, postErrors: 'negated' },
  erdma: {
    vendorId: 0x1ded,
    transport: 'iwarp',
    inlineBytes: 96,
    windows: false,
    postErrors: 'minus-one',
    discardsCompletions: false,
    sharedReceives: false,
  },
  ionic: { vendorId: 0x1dd8, reads: 16, queueDepth: 65_535, completions: 65_435, sharedReceives: false },
  mana: {
    vendorId: 0x1414,
    completions: 2048,
    ignoresInline: true,
    windows: false,
    atomics: false,
    reportsMessageBytes: false,
    sharedReceives: false,
  },
  /** No card is this small. It makes every clamp bite at the default settings. */
  tiny: {
    inlineBytes: 32,
    clampsInline: true,
    sharedReceives: false,
    reads: 1,
    queueDepth: 16,
    completions: 24,
    regionBytes: 8 * 2 ** 20,
    messageBytes: 2 ** 16,
  },
}

/** @type {Profile} */
export const EFA = { transport: 'other', rc: false, windows: false, atomics: false }

/**
 * The environment in which a process, and every process that it starts, sees its device as that card.
 * @param {Profile} profile
 */
export function cardEnvironment(profile) {
  const fields = Object.entries({ ...UNLIMITED, ...profile }).map(([name, value]) => `${name}=${value}`)
  return {
    LD_PRELOAD: LAYER,
    RDMA_RPC_CARD: fields.join(' '),
    RDMA_RPC_TEST_ATOMICS: profile.atomics === false ? '0' : '1',
    RDMA_RPC_TEST_SHARED_RECEIVES: profile.sharedReceives === false ? '0' : '1',
    RDMA_RPC_TEST_REGION_BYTES: String(profile.regionBytes ?? Infinity),
  }
}
