export { devices } from './device.js'
export { createEventChannel } from './event-channel.js'
export type * from './types/connections.js'
export type * from './types/objects.js'
