import { writeFileSync } from 'node:fs'

/** @typedef {{ passed: number, failed: number, skipped: number }} Tally */

/** Writes the counts of a vitest run to the file that RDMA_RPC_TALLY names. */
export default class TallyReporter {
  /**
   * @param {readonly import('vitest/node').TestModule[]} files
   * @param {readonly unknown[]} errorsOutsideTests
   */
  onTestRunEnd(files, errorsOutsideTests) {
    /** @type {Tally} */
    const tally = { passed: 0, failed: errorsOutsideTests.length, skipped: 0 }
    for (const file of files) {
      const states = [...file.children.allTests()].map((test) => test.result().state)
      // A test is still pending if its process died.
      for (const state of states) tally[state === 'pending' ? 'failed' : state]++
      // A file can fail without a failed test: in a hook, or while it loads.
      if (file.state() === 'failed' && !states.includes('failed')) tally.failed++
    }
    writeFileSync(String(process.env.RDMA_RPC_TALLY), JSON.stringify(tally))
  }
}
