/**
 * A global set-up that boots a project's guest. Vitest gives a worker a fixed time to start, which a first download, or
 * a boot on a loaded machine, would use up.
 * @param {import('vitest/node').TestProject} project
 */
export default async function bootGuest({ config, vitest }) {
  const pool = /** @type {Partial<import('./vitest-pool.js').LabPool> | undefined} */ (config.poolRunner)
  await pool?.guestFor?.(vitest)
}
