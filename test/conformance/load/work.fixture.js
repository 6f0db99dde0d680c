/** Keeps the event loop busy. */
export function work(ms) {
  for (const end = performance.now() + ms; performance.now() < end; );
}
