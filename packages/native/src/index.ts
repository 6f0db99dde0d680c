export * from './addon.js'
