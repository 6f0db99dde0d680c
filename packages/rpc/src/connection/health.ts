import type { Fields } from '../wire/fields.js'

/** What a server has said with `setServing`. */
export interface Health {
  readonly serving: boolean
  readonly notServing: readonly string[]
}

export const healthy: Health = { serving: true, notServing: [] }

export function readHealth(fields: Fields): Health {
  return {
    serving: fields.get('serving', (value) => typeof value === 'boolean'),
    notServing: fields.names('notServing'),
  }
}

export function serves({ serving, notServing }: Health, service: string): boolean {
  return serving && (notServing.length === 0 || !notServing.includes(service))
}
