export const maxWindowBytes = 2 ** 30

/** What the two ends of a connection have agreed on in their handshake. */
export interface Terms {
  readonly maxMetadataBytes: number
  /** The credit with which each stream to the peer starts. */
  readonly peerWindowBytes: number
}

export const noTerms: Terms = { maxMetadataBytes: 0, peerWindowBytes: 0 }
