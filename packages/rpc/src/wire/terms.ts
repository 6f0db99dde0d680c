export const maxWindowBytes = 2 ** 30

/** The abilities beyond version 1 of the protocol that this build has. docs/protocol/frames.md lists them. */
export const ownFeatures: readonly string[] = ['spans', 'staging', 'long-fragments', 'redirect', 'schemas', 'tables']

/** What the two ends of a connection have agreed on in their handshake. */
export interface Terms {
  readonly maxMetadataBytes: number
  /** The credit with which each stream to the peer starts. */
  readonly peerWindowBytes: number
  /** Those that both ends have. */
  readonly features: ReadonlySet<string>
}

export const noTerms: Terms = { maxMetadataBytes: 0, peerWindowBytes: 0, features: new Set() }

const featureSets = new Map<string, ReadonlySet<string>>()

/** Connections with the same features share one set. */
export function commonFeatures(theirs: readonly string[]): ReadonlySet<string> {
  const common = ownFeatures.filter((name) => theirs.includes(name))
  const key = common.join()
  const features = featureSets.get(key) ?? new Set(common)
  featureSets.set(key, features)
  return features
}
