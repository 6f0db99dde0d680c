import { describe } from 'vitest'
import type { LinkSubject } from './harness.fixture.js'
import { describeMessages } from './messages.fixture.js'
import { describeRemoteMemory } from './remote-memory.fixture.js'

export * from './harness.fixture.js'

/** The promises of link.ts, as tests that every link must pass. Both ends run in this process. */
export function describeLinkContract(name: string, subject: LinkSubject): void {
  describe(`the link contract on ${name}`, () => {
    describeMessages(subject)
    describeRemoteMemory(subject)
  })
}
