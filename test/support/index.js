// For test files. Fixtures run without vitest, so they import link.js and observe.js directly.
export * from './endpoints.js'
export * from './link.js'
export * from './observe.js'
export * from './program.js'
